#include "joined_outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "taut/error.hpp"

namespace taut::cli {
namespace {

using Batches = std::vector<BatchOutputs>;

int64_t product(Shape::const_iterator first, Shape::const_iterator end) {
  return std::accumulate(first, end, int64_t{1}, std::multiplies());
}

bool is_open(const TensorInfo& info, size_t axis) {
  if (!info.shape || axis >= info.shape->size()) return false;
  const auto* size = std::get_if<int64_t>(&(*info.shape)[axis]);
  return !size || *size < 0;
}

/// Samples lie along axis 0, or along axis 1 where time or layers come first. There is no such axis
/// if each batch is one sample, and the output is all that sample's.
std::optional<int> sample_axis(const std::string& name, const Batches& batches,
                               const Model& model) {
  const auto lacks_rows = [&](size_t axis) {
    return std::ranges::find_if(batches, [&](const BatchOutputs& batch) {
      const Shape& shape = batch.outputs.at(name).shape();
      return axis >= shape.size() || shape[axis] != batch.rows;
    });
  };
  const std::vector<TensorInfo> outputs = model.outputs();
  const auto found = std::ranges::find(outputs, name, &TensorInfo::name);
  const TensorInfo declared = found == outputs.end() ? TensorInfo() : *found;
  const bool fits_first = lacks_rows(0) == batches.end();
  const bool fits_second = lacks_rows(1) == batches.end();
  // Where both fit, the batch's axis is the one that the model names as it names its inputs' first.
  const auto is_named_as_batch = [&](size_t axis) {
    return is_open(declared, axis) && std::ranges::any_of(model.inputs(), [&](const auto& input) {
             return is_open(input, 0) && input.shape->front() == (*declared.shape)[axis];
           });
  };
  if (fits_second && (!fits_first || (is_named_as_batch(1) && !is_named_as_batch(0)))) return 1;
  if (fits_first) return 0;
  if (std::ranges::max(batches, {}, &BatchOutputs::rows).rows == 1) return std::nullopt;
  throw InputError(fmt::format(
      "cannot run in batches: \"{}\" has the shape [{}], not one row for each of {} samples\n"
      "  hint: --batch-size 1 gives each sample its own. Without --batch-size, samples of one "
      "length run at once.",
      name, fmt::join(lacks_rows(0)->outputs.at(name).shape(), ","), lacks_rows(0)->rows));
}

/// Returns the shape of each sample's part of an output.
std::vector<Shape> sample_shapes(const std::string& name, const Batches& batches,
                                 std::optional<int> axis) {
  std::vector<Shape> shapes;
  for (const BatchOutputs& batch : batches) {
    Shape shape = batch.outputs.at(name).shape();
    if (axis) shape.erase(shape.begin() + *axis);
    for (const int64_t sample : batch.samples) {
      shapes.resize(std::max<size_t>(shapes.size(), sample + 1));
      shapes[sample] = shape;
    }
  }
  return shapes;
}

/// Returns the whole output's shape and the arrays beside it, if the samples differ in shape.
Shape describe_ragged(const std::string& name, const std::vector<Shape>& shapes, Tensors& joined) {
  const Shape& first = shapes[0];
  if (std::ranges::any_of(shapes, [&](const Shape& own) { return own.size() != first.size(); }))
    throw InputError(fmt::format(R"(the samples of "{}" differ in their number of axes)", name));
  const bool has_rows = std::ranges::all_of(shapes, [&](const Shape& own) {
    return std::equal(own.begin() + 1, own.end(), first.begin() + 1);
  });
  std::vector<int64_t> lengths, sizes;
  for (const Shape& own : shapes) {
    lengths.push_back(has_rows ? own[0] : product(own.begin(), own.end()));
    sizes.insert(sizes.end(), own.begin(), own.end());
  }
  joined[name + ".lengths"] = Tensor({std::ssize(shapes)}, lengths);
  if (!has_rows) joined[name + ".shapes"] = Tensor({std::ssize(shapes), std::ssize(first)}, sizes);
  Shape whole = has_rows ? first : Shape(1);
  whole[0] = std::reduce(lengths.begin(), lengths.end());
  return whole;
}

void join_output(const std::string& name, Batches& batches, const Model& model, Tensors& joined) {
  const std::optional<int> axis = sample_axis(name, batches, model);
  const std::vector<Shape> shapes = sample_shapes(name, batches, axis);
  const bool is_ragged = std::ranges::count(shapes, shapes[0]) < std::ssize(shapes);
  Shape shape = is_ragged ? describe_ragged(name, shapes, joined) : shapes[0];
  if (!is_ragged) shape.insert(shape.begin() + axis.value_or(0), std::ssize(shapes));

  Tensor& whole = joined[name] = Tensor(batches[0].outputs.at(name).dtype(), shape);
  std::vector<int64_t> starts = {0};
  for (const Shape& own : shapes)
    starts.push_back(starts.back() + product(own.begin(), own.end()) * size_of(whole.dtype()));
  auto* const out = static_cast<std::byte*>(whole.mutable_data());
  for (BatchOutputs& batch : batches) {
    const Tensor part = std::move(batch.outputs.extract(name).mapped());
    if (part.size() == 0) continue;
    // With the samples along axis 1, each has a piece in every step along axis 0.
    const int64_t steps = axis == 1 ? part.shape()[0] : 1;
    const int64_t piece = part.byte_size() / steps / batch.rows;
    for (int64_t row = 0; const int64_t sample : batch.samples) {
      for (int64_t step = 0; step < steps; ++step) {
        std::memcpy(out + (is_ragged ? starts[sample] + step * piece
                                     : (step * std::ssize(shapes) + sample) * piece),
                    static_cast<const std::byte*>(part.data()) + (step * batch.rows + row) * piece,
                    piece);
      }
      ++row;
    }
  }
}

}  // namespace

Tensors join_outputs(Batches batches, const Model& model) {
  Tensors joined;
  while (!batches[0].outputs.empty()) {
    const std::string name = batches[0].outputs.begin()->first;
    join_output(name, batches, model, joined);
  }
  return joined;
}

}  // namespace taut::cli
