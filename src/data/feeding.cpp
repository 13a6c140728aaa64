#include "taut/feeding.hpp"

#include <algorithm>

#include "data/inputs.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

/// Returns the rows of the first input that must hold samples, or else of the first with rows.
int64_t samples_in(const Shapes& shapes, const std::vector<TensorInfo>& inputs) {
  const auto likeliest = std::ranges::max_element(inputs, {}, [&](const TensorInfo& input) {
    return std::pair(holds_samples(input, shapes), !shapes.at(input.name).empty());
  });
  return likeliest == inputs.end() || shapes.at(likeliest->name).empty()
             ? 0
             : shapes.at(likeliest->name)[0];
}

/// Data often repeats a switch for each sample.
void keep_one(Tensor& flags, const std::string& name) {
  if (flags.shape().size() != 1 || flags.size() <= 1) return;
  require<InputError>(
      is_uniform(flags),
      "the input \"{}\" is one flag for a whole batch, but the samples differ in it", name);
  flags = Tensor::borrow(flags.dtype(), {1}, flags.data(), std::make_shared<Tensor>(flags));
}

}  // namespace

Feeding choose_arrays(const Dataset& data, const std::vector<TensorInfo>& inputs,
                      const std::vector<TensorInfo>& optional_inputs) {
  const Shapes shapes = data.shapes();
  require_all_given(inputs, keys_of(shapes));
  const std::vector<TensorInfo> fed = without_filled_in(inputs, shapes);
  const int64_t samples = samples_in(shapes, fed);
  std::vector<std::string> cut, shared;
  const auto add = [&](const TensorInfo& input, bool may_be_samples) {
    const Shape& shape = shapes.at(input.name);
    const bool is_cut =
        holds_samples(input, shapes) || (may_be_samples && !shape.empty() && shape[0] == samples);
    (is_cut && !is_switch(input, inputs) ? cut : shared).push_back(input.name);
  };
  for (const TensorInfo& input : fed) add(input, true);
  for (const TensorInfo& input : optional_inputs) {
    if (shapes.contains(input.name)) add(input, fixed_batch(inputs).has_value());
  }
  Feeding feeding = {data.selected(cut), data.selected(shared).load()};
  for (const TensorInfo& input : fed) {
    if (is_switch(input, inputs)) keep_one(feeding.shared.at(input.name), input.name);
  }
  return feeding;
}

}  // namespace taut
