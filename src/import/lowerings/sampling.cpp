// Ops that read an image at places that are themselves data.

#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"
#include "import/lowerings/windows.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/region_pool.hpp"

namespace taut {
namespace {

struct Interpolation {
  std::string_view mode = "linear", padding = "zeros";
  bool aligns_corners = false;
};

/// For each sample, a pixel and its weight. Pixels are counted in floating point.
struct SampleTap {
  Value pixel, weight;
  /// This is false where the tap lies in zero padding.
  Value counts;
};
using Taps = std::vector<SampleTap>;

Taps taps_around(Value place, std::string_view mode) {
  if (mode == "nearest") return {{round(place), full_like(place, 1)}};
  const Value low = floor(place), t = place - low;
  if (mode.ends_with("linear")) return {{low, 1 - t}, {low + 1, t}};
  constexpr double a = -0.75;
  const auto near = [](Value d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto far = [](Value d) { return a * (((d - 5) * d + 8) * d - 4); };
  return {{low - 1, far(t + 1)}, {low, near(t)}, {low + 1, near(1 - t)}, {low + 2, far(2 - t)}};
}

/// Moves a place into an axis of `size`. As in PyTorch, it has no gradient at the ends. One that is
/// NaN stays so, and is cast to pixel 0 later.
Value moved_inside(Value place, int64_t size, const Interpolation& how) {
  const double last = real(size - 1);
  if (how.padding == "reflection" && size > 1) {
    // The mirrors stand on the outermost pixels, or half a pixel beyond them.
    const double margin = how.aligns_corners ? 0 : 0.5, period = 2 * (last + 2 * margin);
    const Value phase = abs(place + margin) % period;
    place = minimum(phase, period - phase) - margin;
  }
  return select(less_equal(place, 0), 0, select(less_equal(last, place), last, place));
}

Taps taps_inside(Value place, int64_t size, const Interpolation& how) {
  const bool has_zeros = how.padding == "zeros";
  Taps taps = taps_around(
      how.mode.ends_with("linear") && !has_zeros ? moved_inside(place, size, how) : place,
      how.mode);
  for (SampleTap& tap : taps) {
    const Value pixel = moved_inside(tap.pixel, size, how);
    tap = {pixel, tap.weight, has_zeros ? equal(pixel, tap.pixel) : true_constant(place.graph())};
  }
  return taps;
}

/// Reads x [batch, channels, spatial...] at `places`, one [batch, ...] for each spatial axis.
/// Returns [batch, ..., channels].
Value interpolate(Value x, const Values& places, const Interpolation& how) {
  require(element_count(spatial_axes(x.shape())) > 0, "the image {} has no pixels", x.type());
  const Value pixels = flatten(move_axis(x, 1, x.rank() - 1), x.rank() - 1);
  const DType exact = std::max(counting_type(pixels.shape()[0]), places[0].dtype());
  std::vector<Taps> along_axes;
  for (int64_t i = 0, corners = 1; i < std::ssize(places); ++i) {
    require_float(places[i].type());
    along_axes.push_back(taps_inside(cast(places[i], exact), x.shape()[i + 2], how));
    corners = part_count(corners * std::ssize(along_axes.back()));
  }
  Taps taps = {{along_axis(iota(x.graph(), x.shape()[0], exact), places[0], 0),
                full(x.graph(), {exact, {}}, 1), true_constant(x.graph())}};
  for (size_t i = 0; i < places.size(); ++i) {
    const int64_t size = x.shape()[i + 2];
    Taps combined;
    for (const SampleTap& along : along_axes[i]) {
      for (const SampleTap& tap : taps)
        combined.push_back({tap.pixel * real(size) + along.pixel, tap.weight * along.weight,
                            logical_and(tap.counts, along.counts)});
    }
    taps = combined;
  }
  Value y;
  for (const auto& [pixel, weight, counts] : taps) {
    const auto by_sample = [](Value v) { return unsqueeze(v, v.rank()); };
    const Value read = select(by_sample(counts), gather(pixels, cast(pixel, DType::i64), 0), 0);
    const Value term = read * by_sample(cast(select(counts, weight, 0), x.dtype()));
    y = y ? y + term : term;
  }
  return y;
}

/// The grid runs from -1 to 1, and names the last axis of the image first.
Values lower_grid_sample(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 3}), grid = node.input(1, {.rank = x.rank()});
  const int axes = x.rank() - 2;
  require(grid.shape()[0] == x.shape()[0] && grid.shape().back() == axes,
          "the grid {} does not fit {}", grid.type(), x.type());
  const Interpolation how = {
      node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"}),
      node.choice("padding_mode", {"zeros", "border", "reflection"}),
      node.attribute("align_corners", false)};
  Values places;
  for (int i = 0; i < axes; ++i) {
    const Value shifted = pick(grid, axes + 1, axes - 1 - i) + 1;
    const double size = real(x.shape()[i + 2]);
    places.push_back(how.aligns_corners ? shifted * ((size - 1) / 2) : (shifted * size - 1) * 0.5);
  }
  const Value y = interpolate(as_real(x), places, how);
  return {cast(move_axis(y, axes + 1, 1), x.dtype())};
}

Values lower_affine_grid(const OnnxNode& node) {
  const Shape size = node.ints(1), extents = spatial_axes(size);
  const auto axes = static_cast<int>(extents.size());
  const Value theta = node.input(0);
  require_type(theta.type(), {theta.dtype(), {size[0], axes, axes + 1}}, "theta");
  const bool aligns_corners = node.attribute("align_corners", false);
  const Shape shape = joined(with_axis(extents, 0, size[0]), {axes});
  const auto column = [&](int i) {
    return reshape(pick(theta, 2, i), joined(with_axis(Shape(axes, 1), 0, size[0]), {axes}));
  };
  Value grid = broadcast_to(column(axes), shape);
  for (int i = 0; i < axes; ++i) {
    const double count = real(extents[i]);
    const Value index = iota(node.graph(), extents[i], theta.dtype());
    const Value place =
        aligns_corners ? 2 * index / std::max(count - 1, 1.0) - 1 : (2 * index + 1) / count - 1;
    grid = grid + along_axis(place, grid, i + 1) * column(axes - 1 - i);
  }
  return {grid};
}

/// A convolution in which each tap of each window is moved by its own offset.
Values lower_deform_conv(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 3}), w = node.input(1, {.rank = x.rank()});
  const Window window = sliding_window(node, x, spatial_axes(w.shape()));
  const Shape result = window.output_shape(x.shape(), w.shape()[0]),
              positions = spatial_axes(result);
  const int axes = x.rank() - 2;
  const int64_t batch = x.shape()[0], channels = x.shape()[1], taps = element_count(window.size);
  const int64_t groups = node.attribute("group", 1), sets = node.attribute("offset_group", 1);
  require(groups > 0 && sets > 0 && sets <= std::max<int64_t>(channels, 1) &&
              channels % sets == 0 && channels % groups == 0 && channels / groups == w.shape()[1] &&
              w.shape()[0] % groups == 0,
          "the channels of {} and {} do not form {} groups and {} offset groups", x.type(),
          w.type(), groups, sets);
  const auto per_tap = [&](size_t index, int64_t count, std::string_view role) {
    const Value given = node.input(index);
    require_type(given.type(),
                 {x.dtype(), joined({batch, element_count({sets, taps, count})}, positions)}, role);
    return reshape(given,
                   joined(joined(with_axis(window.size, 0, batch * sets), {count}), positions));
  };

  const Value offsets = per_tap(2, axes, "the offsets");
  Values places;
  for (int i = 0; i < axes; ++i) {
    const Value offset = pick(offsets, axes + 1, i);
    const auto steps = [&](int axis, int64_t step) {
      return along_axis(iota(x.graph(), offset.shape()[axis], x.dtype()) * real(step), offset,
                        axis);
    };
    places.push_back(steps(1 + i, window.dilations[i]) - real(window.pads_before[i]) +
                     steps(1 + axes + i, window.strides[i]) + offset);
  }
  Value read = interpolate(
      reshape(x, joined({batch * sets, channels / sets}, spatial_axes(x.shape()))), places, {});
  if (node.optional_input(4))
    read = read * move_axis(per_tap(4, 1, "the mask"), axes + 1, read.rank() - 1);

  const int64_t depth = channels / groups * taps;
  const Value columns = reshape(move_axis(read, read.rank() - 1, 1),
                                {batch, groups, depth, element_count(positions)});
  const Value y =
      reshape(matmul(reshape(w, {groups, w.shape()[0] / groups, depth}), columns), result);
  return {add_bias(y, node.optional_input(3))};
}

Value pool_regions(const RegionPool& pool, Value x, Value boxes, Value images) {
  return emit(pool, x, boxes, check_range(images, x.shape()[0] - 1, "batch index"));
}

Values lower_roi_align(const OnnxNode& node) {
  const RegionPool pool = {{node.attribute("output_height", 1), node.attribute("output_width", 1)},
                           node.choice("mode", {"avg", "max"}) == "max",
                           node.attribute("sampling_ratio", 0)};
  // A bin has the square of this many samples, so it is bounded.
  require(0 <= pool.samples && pool.samples <= 1024, "the sampling_ratio {} is out of range",
          pool.samples);
  const Value scaled = node.input(1, {.rank = 2}) * node.attribute("spatial_scale", 1.0f);
  const bool is_centred =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Values corners = split(scaled, 1, {2, 2});
  const Value boxes =
      is_centred ? scaled - 0.5 : concat({corners[0], maximum(corners[1], corners[0] + 1)}, 1);
  return {pool_regions(pool, node.input(0, {.rank = 4}), boxes, node.input(2))};
}

/// A box is its image's index and its corner pixels, both of which belong to it.
Values lower_max_roi_pool(const OnnxNode& node) {
  const Value given = node.input(1, {.rank = 2});
  const Values parts = split(given, 1, {1, 2, 2});
  const auto pixel = [&](Value corner) {
    const Value scaled = corner * node.attribute("spatial_scale", 1.0f);
    return sign(scaled) * floor(abs(scaled) + 0.5);
  };
  const Value first = pixel(parts[1]),
              boxes = concat({first, maximum(pixel(parts[2]), first) + 1}, 1);
  const RegionPool pool = {node.attribute<Ints>("pooled_shape"), true, -1};
  return {
      pool_regions(pool, node.input(0, {.rank = 4}), boxes, cast(pick(given, 1, 0), DType::i64))};
}

constexpr Lowering rows[] = {
    {.op = "AffineGrid", .since_opset = 20, .lower = lower_affine_grid, .in_f32 = true},
    {.op = "DeformConv", .since_opset = 19, .lower = lower_deform_conv, .in_f32 = true},
    {.op = "GridSample", .since_opset = 16, .lower = lower_grid_sample, .in_f32 = true},
    {.op = "MaxRoiPool",
     .since_opset = 1,
     .lower = lower_max_roi_pool,
     .learnable_inputs = 1,
     .in_f32 = true},
    {.op = "RoiAlign",
     .since_opset = 10,
     .lower = lower_roi_align,
     .learnable_inputs = 1,
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings sampling_ops = rows;

}  // namespace taut
