// Ops that choose elements by their values. For some, the data also decide how many.

#include <algorithm>
#include <bit>

#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"
#include "ops/indexing.hpp"
#include "ops/selection.hpp"

namespace taut {
namespace {

Values lower_top_k(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, -1);
  const int64_t k = node.opset() >= 10 ? node.integer(1) : node.attribute<int64_t>("k");
  node.ignore("sorted");  // Sorted is one of the orders that are allowed without it.
  const Value indices = emit(TopIndices{axis, k, node.attribute("largest", true)}, x);
  return {gather_elements(x, indices, axis), indices};
}

/// Records that only the first `count` entries along an axis of y are valid.
Value with_extent(const OnnxNode& node, Value y, int axis, Value count) {
  node.body().extents.emplace(y, Extent{count, axis});
  return y;
}

Values lower_non_zero(const OnnxNode& node) {
  const Value x = node.input(0);
  const Values found = emit_all(NonZero{}, {x});
  const auto by_axis = [&](const Ints& values) {
    return unsqueeze(constant_list(node.graph(), values), 1);
  };
  const Value coordinates = found[0] / by_axis(row_major_strides(x.shape())) % by_axis(x.shape());
  return {with_extent(node, coordinates, 1, found[1])};
}

/// Without the attribute "axis", x is flattened.
std::pair<Value, int> along_axis_or_flat(const OnnxNode& node) {
  const Value x = node.input(0);
  if (node.find_attribute<int64_t>("axis")) return {x, node.axis(x, 0)};
  return {reshape(x, {x.size()}), 0};
}

Values lower_compress(const OnnxNode& node) {
  const auto [x, axis] = along_axis_or_flat(node);
  const Value condition = node.input(1, {.rank = 1});
  const Values found = emit_all(
      NonZero{}, {slice_axis(condition, 0, 0, std::min(condition.size(), x.shape()[axis]))});
  return {with_extent(node, gather(x, found[0], axis), axis, found[1])};
}

Values lower_unique(const OnnxNode& node) {
  const auto [x, axis] = along_axis_or_flat(node);
  const Values found =
      emit_all(Unique{node.attribute("sorted", true)}, {flatten(move_axis(x, axis, 0), 1)});
  const Value count = found[3];
  return {with_extent(node, gather(x, found[0], axis), axis, count),
          with_extent(node, found[0], 0, count), found[1], with_extent(node, found[2], 0, count)};
}

Values lower_non_max_suppression(const OnnxNode& node) {
  Value boxes = node.input(0, {.rank = 3});
  if (node.attribute("center_point_box", false)) {
    const Values centre_and_size = split(boxes, 2, {2, 2});
    const Value reach = 0.5 * centre_and_size[1];
    boxes = concat({centre_and_size[0] - reach, centre_and_size[0] + reach}, 2);
  }
  const auto is_given = [&](size_t index) {
    return node.optional_input(index) && node.input(index).size() > 0;
  };
  const auto threshold = [&](size_t index, double fallback) {
    return is_given(index) ? node.scalar(index) : full(node.graph(), {boxes.dtype(), {}}, fallback);
  };
  const Values found = emit_all(SuppressBoxes{is_given(2) ? node.integer(2) : 0},
                                {boxes, node.input(1), threshold(3, 0), threshold(4, -INFINITY)});
  return {with_extent(node, found[0], 0, found[1])};
}

Values lower_sort(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, -1);
  node.ignore("stable");  // It always is.
  const Value indices =
      emit(TopIndices{axis, x.shape()[axis], node.attribute("descending", false)}, x);
  return {gather_elements(x, indices, axis), cast(indices, DType::i32)};
}

/// A binary search for the number of boundaries below each element, or with `right` not above it.
Values lower_bucketize(const OnnxNode& node) {
  const Value x = node.input(0), boundaries = node.input(1, {.rank = 1});
  const bool counts_equal = node.attribute("right", false);
  const int64_t count = boundaries.size();
  Value passed = full(node.graph(), {DType::i64, x.shape()}, 0);
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(count)); step > 0; step /= 2) {
    const Value further = minimum(passed + static_cast<double>(step), real(count));
    const Value boundary = gather(boundaries, further - 1, 0);
    passed = select(counts_equal ? less(x, boundary) : less_equal(x, boundary), passed, further);
  }
  return {cast(passed, DType::i32)};
}

constexpr Lowering rows[] = {
    {.op = "Compress", .since_opset = 9, .lower = lower_compress},
    {.op = "NonMaxSuppression",
     .since_opset = 10,
     .lower = lower_non_max_suppression,
     .learnable_inputs = 0},
    {.op = "NonZero", .since_opset = 9, .lower = lower_non_zero, .learnable_inputs = 0},
    {.op = "TopK", .since_opset = 1, .lower = lower_top_k},
    {.op = "Unique", .since_opset = 11, .lower = lower_unique, .learnable_inputs = 0},
    {.op = "ai.graphcore.Bucketize",
     .since_opset = 0,
     .lower = lower_bucketize,
     .learnable_inputs = 0},
    {.op = "ai.graphcore.Sort", .since_opset = 0, .lower = lower_sort},
};

}  // namespace

constinit const Lowerings selection_ops = rows;

}  // namespace taut
