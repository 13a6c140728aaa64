// Resize and Upsample. Each axis is resized on its own, as a weighted sum of a few gathers.

#include <algorithm>

#include "import/lowerings/common.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

/// What becomes of one axis.
struct AxisResize {
  int64_t from = 1, to = 1;
  /// The scale is not always to / from, since `to` is rounded.
  double scale = 1;
  /// For tf_crop_and_resize, as shares of the axis.
  double start = 0, end = 1;
};

struct Method {
  std::string_view mode, coordinates, rounding;
  double cubic_coefficient = -0.75;
  bool antialias = false, excludes_outside = false;
  double extrapolation = 0;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }

  /// Where entry i of the result lies in the input.
  double source_of(int64_t i, const AxisResize& axis) const {
    const double x = real(i), last = real(axis.from - 1);
    if (coordinates == "asymmetric") return x / axis.scale;
    if (coordinates == "align_corners") return axis.to == 1 ? 0 : x * last / real(axis.to - 1);
    if (crops()) {
      const double span = (axis.end - axis.start) * last;
      return axis.start * last + (axis.to == 1 ? span / 2 : x * span / real(axis.to - 1));
    }
    const double centre = (x + 0.5) / axis.scale;
    if (coordinates == "tf_half_pixel_for_nn") return centre;
    if (coordinates == "pytorch_half_pixel" && axis.to == 1) return 0;
    if (coordinates != "half_pixel_symmetric") return centre - 0.5;
    return centre - 0.5 + (real(axis.from) - real(axis.to) / axis.scale) / 2;
  }

  double nearest(double source, const AxisResize& axis) const {
    // Scales are f32, so a place that is meant to be whole is so only in that precision.
    const double at = static_cast<float>(source);
    if (rounding == "round_prefer_floor") return std::ceil(at - 0.5);
    if (rounding == "round_prefer_ceil") return std::floor(at + 0.5);
    return rounding == "ceil" || (rounding.empty() && axis.scale < 1) ? std::ceil(at)
                                                                      : std::floor(at);
  }

  double radius() const { return mode == "cubic" ? 2 : 1; }

  double weight_at(double distance) const {
    const double d = std::abs(distance), a = cubic_coefficient;
    if (d >= radius()) return 0;
    if (mode == "linear") return 1 - d;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
  }
};

/// One entry of the input and its weight, for each entry of the result.
struct ResizeTap {
  Ints sources;
  std::vector<double> weights;
};

std::vector<ResizeTap> taps_for(const Method& method, const AxisResize& axis) {
  const bool picks = method.mode == "nearest";
  const double squeeze = method.antialias ? std::min(axis.scale, 1.0) : 1,
               last = real(axis.from - 1);
  const double reach = std::ceil(method.radius() / squeeze);
  std::vector<ResizeTap> taps(part_count(picks ? 1 : static_cast<int64_t>(2 * reach)));
  table_size({std::ssize(taps), axis.to});
  for (int64_t i = 0; i < axis.to; ++i) {
    const double source = method.source_of(i, axis);
    require(std::isfinite(source), "the region of interest is not finite");
    double at = picks ? method.nearest(source, axis) : std::floor(source) + 1 - reach, total = 0;
    for (ResizeTap& tap : taps) {
      const bool is_excluded = method.excludes_outside && (at < 0 || at > last);
      tap.sources.push_back(static_cast<int64_t>(std::clamp(at, 0.0, last)));
      total +=
          tap.weights.emplace_back(is_excluded ? 0 : method.weight_at((at - source) * squeeze));
      ++at;
    }
    for (ResizeTap& tap : taps) tap.weights.back() = total == 0 ? 0 : tap.weights.back() / total;
  }
  return taps;
}

Value by_gathers(Value x, int axis, const std::vector<ResizeTap>& taps) {
  Value y;
  for (const auto& [sources, weights] : taps) {
    Value term = gather(x, constant_list(x.graph(), sources), axis);
    if (taps.size() > 1) {
      term =
          term * along_axis(constant_reals(x.graph(), {x.dtype(), {std::ssize(weights)}}, weights),
                            x, axis);
    }
    y = y ? y + term : term;
  }
  return y;
}

Value by_product(Value x, int axis, const std::vector<ResizeTap>& taps, const AxisResize& stretch) {
  std::vector<double> matrix(stretch.from * stretch.to);
  for (const auto& [sources, weights] : taps) {
    for (int64_t i = 0; i < stretch.to; ++i) matrix[sources[i] * stretch.to + i] += weights[i];
  }
  const Value factor = constant_reals(x.graph(), {x.dtype(), {stretch.from, stretch.to}}, matrix);
  return move_axis(matmul(move_axis(x, axis, x.rank() - 1), factor), x.rank() - 1, axis);
}

Value resize_axis(Value x, int axis, const Method& method, const AxisResize& stretch) {
  if (stretch.to == 0) return slice_axis(x, axis, 0, 0);
  require(stretch.from > 0, "an empty axis cannot be resized to {}", stretch.to);
  const std::vector<ResizeTap> taps = taps_for(method, stretch);
  // With antialiasing, the taps are so many that a dense matrix is faster.
  const bool is_dense = taps.size() > 4 && stretch.from * stretch.to <= 1 << 22;
  const Value y = is_dense ? by_product(x, axis, taps, stretch) : by_gathers(x, axis, taps);
  if (!method.crops()) return y;
  std::vector<double> is_inside;
  for (int64_t i = 0; i < stretch.to; ++i) {
    const double source = method.source_of(i, stretch);
    is_inside.push_back(0 <= source && source <= real(stretch.from - 1) ? 1 : 0);
  }
  const Value mask = constant_reals(x.graph(), {DType::boolean, {stretch.to}}, is_inside);
  return select(along_axis(mask, x, axis), y, method.extrapolation);
}

Value resize(Value input, const Method& method, const std::vector<AxisResize>& stretches) {
  const auto stays = [&](int64_t axis) {
    const AxisResize& s = stretches[axis];
    return s.from == s.to && s.scale == 1 && s.start == 0 && s.end == 1 &&
           method.coordinates != "tf_half_pixel_for_nn";
  };
  // With the channels last, as convolutions leave them, each gather copies long runs.
  Ints order = indices_up_to(input.rank());
  if (input.rank() > 2 && stays(1)) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Value x = transpose(input, order);
  const bool rounds = method.mode != "nearest" && !is_float(input.dtype());
  if (method.mode != "nearest")
    x = rounds ? cast(x, size_of(x.dtype()) > 2 ? DType::f64 : DType::f32) : widen(x);
  for (int axis = x.rank(); axis-- > 0;) {
    if (!stays(order[axis])) x = resize_axis(x, axis, method, stretches[order[axis]]);
  }
  x = rounds ? saturate(round(x), input.dtype()) : cast(x, input.dtype());
  return transpose(x, inverse_permutation(order));
}

std::vector<AxisResize> unchanged(Value x) {
  std::vector<AxisResize> stretches;
  for (const int64_t size : x.shape()) stretches.push_back({size, size});
  return stretches;
}

std::vector<AxisResize> by_scales(Value x, const Ints& axes, const std::vector<double>& scales) {
  require(scales.size() == axes.size(), "{} axes need as many scales or sizes, not {}", axes.size(),
          scales.size());
  std::vector<AxisResize> stretches = unchanged(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisResize& axis = stretches[axes[i]];
    const double size = static_cast<float>(real(axis.from) * scales[i]);
    require(scales[i] > 0 && size <= INT32_MAX, "the scale {} is out of range", scales[i]);
    axis = {axis.from, static_cast<int64_t>(size), scales[i]};
  }
  return stretches;
}

std::vector<AxisResize> by_sizes(Value x, const Ints& axes, const Ints& sizes,
                                 std::string_view policy) {
  require(sizes.size() == axes.size(), "{} axes need as many sizes, not {}", axes.size(),
          to_string(sizes));
  std::vector<AxisResize> stretches = unchanged(x);
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisResize& axis = stretches[axes[i]];
    require(0 <= sizes[i] && sizes[i] <= INT32_MAX, "the sizes {} are out of range",
            to_string(sizes));
    axis = {
        axis.from, sizes[i],
        scales.emplace_back(axis.from > 0 && sizes[i] > 0 ? real(sizes[i]) / real(axis.from) : 1)};
  }
  if (policy == "stretch" || axes.empty()) return stretches;
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (const int64_t i : axes)
    stretches[i] = {x.shape()[i], std::llround(real(x.shape()[i]) * scale), scale};
  return stretches;
}

Values lower_resize(const OnnxNode& node) {
  const Value x = node.input(0), sizes = node.optional_input(3);
  const Method method = {
      node.choice("mode", {"nearest", "linear", "cubic"}),
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.attribute("cubic_coeff_a", -0.75f),
      node.attribute("antialias", false),
      node.attribute("exclude_outside", false),
      node.attribute("extrapolation_value", 0.0f)};
  const Ints axes = resolve_axes(node.attribute("axes", indices_up_to(x.rank())), x.rank());
  const std::string_view policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<AxisResize> stretches = sizes && sizes.size() > 0
                                          ? by_sizes(x, axes, node.ints(3), policy)
                                          : by_scales(x, axes, node.reals(2));
  if (method.crops()) {
    const std::vector<double> region = node.reals(1);
    require(region.size() == 2 * axes.size(), "{} axes need a region of {} numbers", axes.size(),
            2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      stretches[axes[i]].start = region[i];
      stretches[axes[i]].end = region[axes.size() + i];
    }
  }
  return {resize(x, method, stretches)};
}

/// This also lowers Resize in opset 10. Before opset 9 the scales are an attribute.
Values lower_upsample(const OnnxNode& node) {
  const Value x = node.input(0);
  const Method method = {node.choice("mode", {"nearest", "linear"}), "asymmetric"};
  if (node.opset() >= 9)
    return {resize(x, method, by_scales(x, indices_up_to(x.rank()), node.reals(1)))};
  const auto& scales = node.attribute<std::vector<float>>("scales");
  return {resize(x, method, by_scales(x, indices_up_to(x.rank()), {scales.begin(), scales.end()}))};
}

constexpr Lowering rows[] = {
    {.op = "Resize", .since_opset = 10, .lower = lower_upsample, .learnable_inputs = 1},
    {.op = "Resize", .since_opset = 11, .lower = lower_resize, .learnable_inputs = 1},
    {.op = "Upsample", .since_opset = 7, .lower = lower_upsample, .learnable_inputs = 1},
};

}  // namespace

constinit const Lowerings resize_ops = rows;

}  // namespace taut
