#include "data/inputs.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "import/filled_inputs.hpp"

namespace taut {
namespace {

void require_fit(const TensorInfo& input, const std::vector<Dim>& dims, const Shape& shape) {
  const auto fits = [](const Dim& dim, int64_t size) {
    return !fixed_size(dim) || *fixed_size(dim) == size;
  };
  element_count(shape);
  if (std::equal(dims.begin(), dims.end(), shape.begin(), shape.end(), fits)) return;
  const bool only_batch_differs = dims.size() == shape.size() &&
                                  std::equal(dims.begin() + 1, dims.end(), shape.begin() + 1, fits);
  fail<InputError>("the input \"{}\" must be {}, but has the shape {}{}", input.name,
                   describe_type(input), to_string(shape),
                   only_batch_differs ? "\n  hint: the model was exported for one batch size; "
                                        "export it with a dynamic batch axis to use others."
                                      : "");
}

Shape declared_shape(const TensorInfo& input, const std::vector<Dim>& dims) {
  Shape shape;
  for (const Dim& dim : dims) {
    require<InputError>(fixed_size(dim) != nullptr,
                        "the shape of the input \"{}\" must be given, since it is declared as {}",
                        input.name, describe_type(input));
    shape.push_back(std::get<int64_t>(dim));
  }
  return shape;
}

}  // namespace

const int64_t* fixed_size(const Dim& dim) {
  const auto* size = std::get_if<int64_t>(&dim);
  return size && *size >= 0 ? size : nullptr;
}

void require_all_given(const std::vector<TensorInfo>& inputs,
                       const std::vector<std::string>& given) {
  std::vector<std::string> missing;
  for (const TensorInfo& input : inputs) {
    if (std::count(given.begin(), given.end(), input.name) == 0 && !is_filled_in(input, inputs))
      missing.push_back(input.name);
  }
  require<InputError>(missing.empty(), "the data lacks the input{} {}; it has {}",
                      missing.size() > 1 ? "s" : "", quoted_list(missing), quoted_list(given));
}

std::vector<TensorInfo> without_filled_in(const std::vector<TensorInfo>& inputs,
                                          const Shapes& given) {
  std::vector<TensorInfo> fed;
  std::ranges::copy_if(inputs, std::back_inserter(fed), [&](const TensorInfo& input) {
    return given.contains(input.name) || !is_filled_in(input, inputs);
  });
  return fed;
}

bool is_switch(const TensorInfo& input, const std::vector<TensorInfo>& inputs) {
  const auto has_open_batch = [](const TensorInfo& other) {
    return other.shape && !other.shape->empty() && !fixed_rows(other);
  };
  return input.dtype == DType::boolean && fixed_rows(input) == 1 && input.shape->size() == 1 &&
         std::ranges::any_of(inputs, has_open_batch);
}

Tensors select_inputs(const std::vector<TensorInfo>& inputs, const Tensors& batch) {
  Tensors selected;
  for (const TensorInfo& input : inputs) {
    if (batch.contains(input.name))
      selected.emplace(input.name, convert(batch.at(input.name), input.dtype, input.name));
    else if (!is_filled_in(input, inputs))
      require_all_given(inputs, keys_of(batch));
  }
  return selected;
}

Shapes resolve_shapes(const std::vector<TensorInfo>& inputs, const Shapes& given) {
  Shapes shapes;
  for (const TensorInfo& input : inputs) {
    if (const auto found = given.find(input.name); found != given.end()) {
      if (input.shape) require_fit(input, *input.shape, found->second);
      shapes.insert(*found);
    } else if (input.shape) {
      shapes.emplace(input.name, declared_shape(input, *input.shape));
    }
  }
  return shapes;
}

std::optional<std::pair<TensorInfo, int64_t>> fixed_batch(const std::vector<TensorInfo>& inputs) {
  for (const TensorInfo& input : inputs) {
    if (fixed_rows(input) > 0 && !is_switch(input, inputs))
      return std::pair(input, *fixed_rows(input));
  }
  return std::nullopt;
}

std::optional<std::vector<TensorInfo>> with_open_batch(std::vector<TensorInfo> inputs) {
  const auto fixed = fixed_batch(inputs);
  if (!fixed) return std::nullopt;
  for (TensorInfo& input : inputs) {
    if (!input.shape || input.shape->empty()) continue;
    if (fixed_rows(input) != fixed->second) return std::nullopt;
    input.shape->front() = "batch";
  }
  return inputs;
}

std::optional<int64_t> fixed_rows(const TensorInfo& input) {
  const int64_t* size =
      input.shape && !input.shape->empty() ? fixed_size(input.shape->front()) : nullptr;
  return size ? std::optional(*size) : std::nullopt;
}

bool holds_samples(const TensorInfo& input, const Shapes& shapes) {
  const auto given = shapes.find(input.name);
  return given != shapes.end() && !given->second.empty() && given->second[0] != fixed_rows(input);
}

Shapes cut_shapes(const std::vector<TensorInfo>& inputs, const Shapes& whole,
                  MicroBatches& batches) {
  Shapes micro = whole;
  if (batches.count == 1) return micro;
  for (const TensorInfo& input : inputs) {
    if (!holds_samples(input, whole)) continue;
    const std::string other = batches.inputs.empty() ? input.name : *batches.inputs.begin();
    batches.inputs.insert(input.name);
    const int64_t samples = whole.at(input.name)[0];
    require<InputError>(samples == whole.at(other)[0],
                        "to be cut into micro-batches, the inputs must have the same number of "
                        "samples along axis 0, but \"{}\" has {} and \"{}\" has {}",
                        other, whole.at(other)[0], input.name, samples);
    const std::optional<int64_t> fixed = fixed_rows(input);
    require<InputError>(
        samples > 0 && samples == batches.count * fixed.value_or(samples / batches.count),
        "the input \"{}\" has {} samples, which do not make {} {}", input.name, samples,
        batches.count,
        fixed ? fmt::format("micro-batches of the {} that the model fixes", *fixed)
              : "equal micro-batches");
    micro.at(input.name)[0] /= batches.count;
  }
  const auto is_cut = [&](const TensorInfo& input) {
    return input.shape && holds_samples(input, whole);
  };
  if (!fixed_batch(inputs) || std::ranges::any_of(inputs, is_cut)) return micro;

  // A plan may leave out the inputs that the model fixes.
  bool lacks_shapes = false;
  for (const TensorInfo& input : inputs) {
    if (whole.contains(input.name)) continue;
    lacks_shapes = true;
    if (fixed_rows(input)) batches.inputs.insert(input.name);
  }
  require<InputError>(
      lacks_shapes,
      "the batch is just one micro-batch of the size that the model fixes, but must hold {}",
      batches.count);
  return micro;
}

int64_t count_micro_batches(int64_t samples, int64_t size) {
  if (samples <= size) return 1;
  while (samples % size != 0) --size;
  return samples / size;
}

int64_t micro_batches_in(const std::vector<TensorInfo>& inputs, const Tensors& batch,
                         int64_t wanted) {
  if (wanted == 1) return 1;
  const Shapes shapes = shapes_of(batch);
  for (const TensorInfo& input : inputs) {
    if (!holds_samples(input, shapes)) continue;
    const int64_t samples = shapes.at(input.name)[0], fixed = fixed_rows(input).value_or(0);
    if (fixed > 0 && samples % fixed == 0) return std::max<int64_t>(samples / fixed, 1);
    // Labels that the loss adds declare no size, and follow the inputs before them.
    if (!input.shape && fixed_batch(inputs)) return 1;
    return count_micro_batches(samples, ceil_div(samples, wanted));
  }
  return 1;
}

int64_t count_samples(const std::vector<TensorInfo>& inputs, const Tensors& batch) {
  const auto likeliest = std::ranges::max_element(inputs, {}, [&](const TensorInfo& input) {
    if (!batch.contains(input.name)) return std::tuple(false, false, int64_t{-1});
    const Tensor& x = batch.at(input.name);
    return std::tuple(!x.shape().empty(), !fixed_rows(input), x.size());
  });
  const Shape shape = likeliest == inputs.end() ? Shape() : batch.at(likeliest->name).shape();
  return shape.empty() ? 1 : shape[0];
}

Shapes shapes_of(const Tensors& tensors) {
  Shapes shapes;
  for (const auto& [name, tensor] : tensors) shapes.emplace(name, tensor.shape());
  return shapes;
}

}  // namespace taut
