// Ops that cut, join or pad parts of a tensor.

#include "ops/indexing.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"

namespace taut {
namespace {

Values lower_concat(const OnnxNode& node) {
  const Values parts = node.inputs();
  return {concat(parts, resolve_axis(node.attribute<int64_t>("axis"), parts[0].rank()))};
}

/// Splits into equal parts. From opset 18, the last may be smaller.
Ints even_split(const OnnxNode& node, int64_t total) {
  const auto count = static_cast<int>(node.output_count());
  require(count > 0 && node.attribute("num_outputs", count) == count,
          "num_outputs must be the number of outputs, {}", count);
  require(node.opset() >= 18 || total % count == 0, "{} entries do not form {} equal parts", total,
          count);
  Ints sizes;
  for (int64_t left = total; std::ssize(sizes) < count; left -= sizes.back()) {
    sizes.push_back(std::min(left, ceil_div(total, count)));
  }
  return sizes;
}

Values lower_split(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, 0);
  const std::optional<Ints> given = node.find_list("split", 1, 13);
  const Ints sizes = given ? *given : even_split(node, x.shape()[axis]);
  require(sizes.size() == node.output_count(), "the sizes {} are not those of {} outputs",
          to_string(sizes), node.output_count());
  return split(x, axis, sizes);
}

struct SliceRange {
  int64_t start = 0, step = 1, count = 0;
};

/// What start:end:step picks from an axis. Bounds count from the end if negative, and are clamped.
SliceRange resolve_range(int64_t start, int64_t end, int64_t step, int64_t size) {
  require(step != 0, "a step is 0");
  const auto clamped = [&](int64_t index, int64_t lowest) {
    return std::min(std::max(index < 0 ? index + size : index, lowest), step > 0 ? size : size - 1);
  };
  start = clamped(start, 0);
  end = clamped(end, step > 0 ? 0 : -1);
  if (step > 0 ? end <= start : end >= start) return {};
  const int64_t count = (end - start - (step > 0 ? 1 : -1)) / step + 1;
  // A step that is never taken may be large enough to overflow a stride.
  return {start, count > 1 ? step : 1, count};
}

template <int64_t inputs_since>
Values lower_slice(const OnnxNode& node) {
  const Value x = node.input(0);
  const Ints starts = node.list("starts", 1, inputs_since),
             ends = node.list("ends", 2, inputs_since);
  const size_t count = starts.size();
  const Ints axes = resolve_axes(
      node.find_list("axes", 3, inputs_since).value_or(indices_up_to(std::ssize(starts))),
      x.rank());
  const Ints steps = node.find_list("steps", 4, inputs_since).value_or(Ints(count, 1));
  require(ends.size() == count && axes.size() == count && steps.size() == count,
          "the starts {}, ends {}, axes {} and steps {} differ in length", to_string(starts),
          to_string(ends), to_string(axes), to_string(steps));

  Box box = Box::from_origin(x.rank());
  Shape shape = x.shape();
  for (size_t i = 0; i < count; ++i) {
    const int64_t axis = axes[i];
    const SliceRange run = resolve_range(starts[i], ends[i], steps[i], shape[axis]);
    box.starts[axis] = run.start;
    box.steps[axis] = run.step;
    shape[axis] = run.count;
  }
  return {slice(x, box, shape)};
}

/// A number of entries at the start and at the end of each axis.
struct Margins {
  Ints before, after;
};

/// What the positive pads add, and what the negative ones remove.
std::pair<Margins, Margins> read_pads(const OnnxNode& node, int rank) {
  const Ints pads = node.list("pads", 1, 11);
  const Ints axes = node.optional_input(3) ? resolve_axes(node.ints(3), rank) : indices_up_to(rank);
  require(pads.size() == 2 * axes.size(), "{} axes need {} pads, not {}", axes.size(),
          2 * axes.size(), to_string(pads));
  Margins added{Ints(rank), Ints(rank)}, removed = added;
  for (size_t i = 0; i < pads.size(); ++i) {
    require(INT32_MIN <= pads[i] && pads[i] <= INT32_MAX, "the pads {} are out of range",
            to_string(pads));
    Margins& margins = pads[i] < 0 ? removed : added;
    Ints& side = i < axes.size() ? margins.before : margins.after;
    side[axes[i % axes.size()]] = std::abs(pads[i]);
  }
  return {added, removed};
}

Value crop(Value x, const Margins& margins) {
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] -= margins.before[axis] + margins.after[axis];
    require(shape[axis] >= 0, "the pads remove more than all of axis {}", axis);
  }
  return slice(x, {margins.before, Ints(x.rank(), 1)}, shape);
}

Value pad_with_value(Value x, const Margins& margins, Value value) {
  if (!value || uniform_value(value) == 0) {
    Shape shape = x.shape();
    for (int i = 0; i < x.rank(); ++i) shape[i] += margins.before[i] + margins.after[i];
    return pad(x, {margins.before, Ints(x.rank(), 1)}, shape);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto margin = [&](int64_t size) {
      return broadcast_to(value, with_size(x.shape(), axis, size));
    };
    Values parts = {x};
    if (margins.before[axis] > 0) parts.insert(parts.begin(), margin(margins.before[axis]));
    if (margins.after[axis] > 0) parts.push_back(margin(margins.after[axis]));
    x = concat(parts, axis);
  }
  return x;
}

/// The entry of an axis that fills place i, which may lie outside it.
int64_t source_of(int64_t i, int64_t size, std::string_view mode) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(i, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = (i % period + period) % period;
  return phase < size ? phase : period - phase;
}

Value pad_with_copies(Value x, const Margins& margins, std::string_view mode) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = margins.before[axis], after = margins.after[axis];
    const int64_t size = x.shape()[axis];
    if (before == 0 && after == 0) continue;
    require(size > 0, "axis {} is empty, so mode \"{}\" has nothing to copy", axis, mode);
    Ints sources(table_size({before + size + after}));
    for (int64_t i = 0; i < std::ssize(sources); ++i)
      sources[i] = source_of(i - before, size, mode);
    x = gather(x, constant_list(x.graph(), sources), axis);
  }
  return x;
}

Values lower_pad(const OnnxNode& node) {
  const Value x = node.input(0);
  const auto [added, removed] = read_pads(node, x.rank());
  const Value value = node.opset() >= 11
                          ? node.optional_scalar(2)
                          : full(node.graph(), {x.dtype(), {}}, node.attribute("value", 0.0f));
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  // A crop may reach into constant padding, but copies are made of what it leaves.
  if (mode == "constant") return {crop(pad_with_value(x, added, value), removed)};
  return {pad_with_copies(crop(x, removed), added, mode)};
}

Values lower_center_crop_pad(const OnnxNode& node) {
  Value x = node.input(0);
  const Ints sizes = node.ints(1);
  const Ints axes = resolve_axes(node.attribute("axes", indices_up_to(x.rank())), x.rank());
  require(sizes.size() == axes.size(), "{} axes need as many sizes, not {}", axes.size(),
          to_string(sizes));
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    require(sizes[i] >= 0, "the sizes {} must not be negative", to_string(sizes));
    const int64_t excess = x.shape()[axis] - sizes[i];
    x = excess > 0 ? slice_axis(x, axis, excess / 2, sizes[i])
                   : fit_axis(x, axis, sizes[i], -excess / 2);
  }
  return {x};
}

/// Keeps what is on or above, or else on or below, the diagonal where column = row + k.
Values lower_trilu(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  Value row = positions(x, x.rank() - 2), column = positions(x, x.rank() - 1);
  const DType exact = std::max(row.dtype(), column.dtype());
  row = cast(row, exact);
  column = cast(column, exact);
  if (const Value k = node.optional_scalar(1)) row = row + cast(k, exact);
  const bool is_upper = node.attribute("upper", true);
  return {select(is_upper ? less_equal(row, column) : less_equal(column, row), x, 0)};
}

Values lower_reverse(const OnnxNode& node) {
  Value x = node.input(0);
  for (const int64_t axis : resolve_axes(node.attribute<Ints>("dimensions"), x.rank()))
    x = flip(x, static_cast<int>(axis));
  return {x};
}

/// Axes with no stride stay whole.
Values lower_subsample(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints strides = node.attribute<Ints>("strides");
  require(std::ssize(strides) <= x.rank() &&
              std::ranges::all_of(strides, [](int64_t stride) { return stride > 0; }),
          "the strides must be positive, and at most one for each axis, but are {}",
          to_string(strides));
  strides.resize(x.rank(), 1);
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const SliceRange run = resolve_range(0, shape[axis], strides[axis], shape[axis]);
    shape[axis] = run.count;
    strides[axis] = run.step;
  }
  return {slice(x, {Ints(x.rank(), 0), strides}, shape)};
}

constexpr Lowering rows[] = {
    {.op = "CenterCropPad", .since_opset = 18, .lower = lower_center_crop_pad},
    {.op = "Concat", .since_opset = 4, .lower = lower_concat},
    {.op = "Pad", .since_opset = 2, .lower = lower_pad, .learnable_inputs = 1},
    {.op = "Slice", .since_opset = 1, .lower = lower_slice<10>},
    {.op = "Split", .since_opset = 2, .lower = lower_split},
    {.op = "Trilu", .since_opset = 14, .lower = lower_trilu},
    {.op = "ai.graphcore.Reverse", .since_opset = 0, .lower = lower_reverse},
    {.op = "ai.graphcore.Slice", .since_opset = 0, .lower = lower_slice<INT64_MAX>},
    {.op = "ai.graphcore.Subsample", .since_opset = 0, .lower = lower_subsample},
};

}  // namespace

constinit const Lowerings indexing_ops = rows;

}  // namespace taut
