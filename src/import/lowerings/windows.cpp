// Convolutions and pools.

#include "import/lowerings/windows.hpp"

#include <algorithm>

#include "import/lowerings/common.hpp"
#include "ops/checks.hpp"
#include "ops/conv.hpp"
#include "ops/indexing.hpp"
#include "ops/pool.hpp"

namespace taut {
namespace {

constexpr Expected image = {.least_rank = 3};

/// An attribute with as many entries as `fallback`, each at least `least`.
Ints per_axis(const OnnxNode& node, std::string_view name, const Ints& fallback, int64_t least) {
  Ints values = node.attribute(name, fallback);
  require(values.size() == fallback.size(), "\"{}\" must have {} entries, but is {}", name,
          fallback.size(), to_string(values));
  require(std::ranges::all_of(values, [&](int64_t n) { return least <= n && n <= INT32_MAX; }),
          "\"{}\" is out of range: {}", name, to_string(values));
  return values;
}

/// The window as its attributes spell it out, before auto_pad. `size` is the default kernel_shape.
Window declared_window(const OnnxNode& node, const Ints& size) {
  const Ints ones(size.size(), 1);
  const Ints pads = per_axis(node, "pads", Ints(2 * size.size(), 0), 0);
  const auto middle = pads.begin() + std::ssize(size);
  return {.size = per_axis(node, "kernel_shape", size, 1),
          .strides = per_axis(node, "strides", ones, 1),
          .dilations = per_axis(node, "dilations", ones, 1),
          .pads_before = {pads.begin(), middle},
          .pads_after = {middle, pads.end()}};
}

std::string_view auto_pad(const OnnxNode& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// From the first to the last of `count` cells that are `step` apart.
int64_t distance(int64_t count, int64_t step) { return element_count({count, step}) - step; }

/// The length of input that `count` windows cover along spatial axis i.
int64_t reach(const Window& window, size_t i, int64_t count) {
  return distance(count, window.strides[i]) + distance(window.size[i], window.dilations[i]) + 1;
}

/// Shares `total` between the two ends of an axis. Only SAME_UPPER puts an odd cell at the end.
void share_padding(Window& window, size_t i, int64_t total, std::string_view rule) {
  total = std::max<int64_t>(total, 0);
  window.pads_before[i] = rule == "SAME_UPPER" ? total / 2 : total - total / 2;
  window.pads_after[i] = total - window.pads_before[i];
}

}  // namespace

Window sliding_window(const OnnxNode& node, Value x, const Ints& size) {
  Window window = declared_window(node, size);
  const std::string_view rule = auto_pad(node);
  if (rule == "NOTSET") return window;
  const Shape input = spatial_axes(x.shape());
  for (size_t i = 0; i < input.size(); ++i) {
    const int64_t needed = reach(window, i, ceil_div(input[i], window.strides[i]));
    share_padding(window, i, rule == "VALID" ? 0 : needed - input[i], rule);
  }
  return window;
}

Value add_bias(Value y, Value bias) {
  if (!bias) return y;
  require_type(bias.type(), {y.dtype(), {y.shape()[1]}}, "the bias");
  return y + along_axis(bias, y, 1);
}

namespace {

Values lower_conv(const OnnxNode& node) {
  const Value x = node.input(0, image), w = node.input(1, {.rank = x.rank()});
  const Conv conv{sliding_window(node, x, spatial_axes(w.shape())), node.attribute("group", 1)};
  return {add_bias(convolve(conv, x, w), node.optional_input(2))};
}

/// Puts `steps` - 1 zeros between the cells of each spatial axis, and pads its two ends.
Value spread_out(Value x, const Ints& steps, const Ints& pads) {
  Box box{{0, 0}, {1, 1}};
  Shape shape = x.shape();
  for (size_t i = 0; i < steps.size(); ++i) {
    box.starts.push_back(pads[i]);
    box.steps.push_back(steps[i]);
    shape[2 + i] = pads[i] + distance(shape[2 + i], steps[i]) + 1 + pads[steps.size() + i];
  }
  return pad(x, box, shape);
}

/// Each convolution has three inputs, and its share of each list in turn.
Values lower_multi_conv(const OnnxNode& node) {
  const auto count = node.attribute<int64_t>("numConvs");
  std::vector<size_t> first_axis = {0};
  for (int64_t i = 0; i < count; ++i)
    first_axis.push_back(first_axis.back() + node.input(3 * i, image).rank() - 2);
  for (const char* hint : {"planType", "perConvReservedTiles", "cycleBackOff"}) node.ignore(hint);

  Values results;
  for (int64_t i = 0; i < count; ++i) {
    const auto share = [&](std::string_view name, size_t each, int64_t least) {
      const Ints all = per_axis(node, name, Ints(each * first_axis.back(), least), least);
      return part_of(all, static_cast<int>(each * first_axis[i]),
                     static_cast<int>(each * first_axis[i + 1]));
    };
    const Value x = widen(node.input(3 * i)), w = widen(node.input(3 * i + 1, {.rank = x.rank()}));
    const Value bias = node.optional_input(3 * i + 2);
    const int axes = x.rank() - 2;
    const Ints pads = share("pads", 2, 0);
    const Conv conv{{spatial_axes(w.shape()), share("strides", 1, 1), share("dilations", 1, 1),
                     part_of(pads, 0, axes), part_of(pads, axes)},
                    std::max<int64_t>(x.shape()[1] / std::max<int64_t>(w.shape()[1], 1), 1)};
    const Value y = convolve(conv, spread_out(x, share("inDilations", 1, 1), Ints(pads.size())), w);
    const Value padded = spread_out(y, Ints(axes, 1), share("outPads", 2, 0));
    results.push_back(cast(add_bias(padded, bias ? widen(bias) : bias), node.input(3 * i).dtype()));
  }
  return results;
}

/// The spatial shape of a ConvTranspose's result. If that is given, it decides the pads.
Shape transposed_size(const OnnxNode& node, const Shape& input, Window& window) {
  const Ints extra = per_axis(node, "output_padding", Ints(input.size(), 0), 0);
  const std::string_view rule = auto_pad(node);
  const bool is_given = node.find_attribute<Ints>("output_shape") != nullptr;
  Shape output = per_axis(node, "output_shape", input, 0);
  for (size_t i = 0; i < input.size(); ++i) {
    const int64_t unpadded = reach(window, i, input[i]) + extra[i];
    if (!is_given && rule == "NOTSET") {
      output[i] = unpadded - window.pads_before[i] - window.pads_after[i];
      require(output[i] > 0, "the pads leave nothing of axis {}", i + 2);
      continue;
    }
    if (!is_given) output[i] = rule == "VALID" ? unpadded : input[i] * window.strides[i];
    share_padding(window, i, unpadded - output[i], rule);
  }
  return output;
}

/// The input gradient of a convolution, followed by zeros where no window reaches.
Values lower_conv_transpose(const OnnxNode& node) {
  const Value x = node.input(0, image), w = node.input(1, {.rank = x.rank()});
  Conv conv{declared_window(node, spatial_axes(w.shape())), node.attribute("group", 1)};
  require(x.shape()[1] == w.shape()[0], "the input has {} channels, but the weight expects {}",
          x.shape()[1], w.shape()[0]);
  require(conv.groups > 0 && w.shape()[0] % conv.groups == 0,
          "{} input channels do not form {} groups", w.shape()[0], conv.groups);
  const Shape input = spatial_axes(x.shape()), output = transposed_size(node, input, conv.window);

  Shape shape = {x.shape()[0], element_count({w.shape()[1], conv.groups})}, reached = shape;
  for (size_t i = 0; i < input.size(); ++i) {
    const int64_t available = reach(conv.window, i, input[i]) - conv.window.pads_before[i];
    shape.push_back(output[i]);
    reached.push_back(std::min(output[i], available));
    conv.window.pads_after[i] = available - reached.back();
  }
  const Box at_start = Box::from_origin(x.rank());
  const Value y = pad(conv_input_gradient(conv, x, w, reached), at_start, shape);
  return {add_bias(y, node.optional_input(2))};
}

/// A pool's window before ceil_mode.
Window pool_window(const OnnxNode& node, Value x) {
  node.attribute<Ints>("kernel_shape");  // It has no default here.
  return sliding_window(node, x, Ints(x.rank() - 2, 1));
}

/// With ceil_mode, pads the end until a last, partial window fits; but no window may start in that
/// padding.
Window apply_ceil_mode(const OnnxNode& node, Value x, Window window) {
  if (!node.attribute("ceil_mode", false)) return window;
  for (size_t i = 0; i < window.size.size(); ++i) {
    const int64_t end = window.pads_before[i] + x.shape()[i + 2], stride = window.strides[i];
    const int64_t slack = end + window.pads_after[i] - reach(window, i, 1);
    if (slack <= -stride) continue;
    int64_t count = ceil_div(slack, stride) + 1;
    if ((count - 1) * stride >= end) --count;
    window.pads_after[i] = std::max<int64_t>(reach(window, i, count) - end, 0);
  }
  return window;
}

Values lower_max_pool(const OnnxNode& node) {
  const Value x = node.input(0, image);
  const Window window = apply_ceil_mode(node, x, pool_window(node, x));
  const bool counts_by_column = node.attribute("storage_order", false);
  if (!node.wants_output(1)) return {max_pool(x, window)};

  const Value places = emit(MaxPoolIndices{window}, x);
  if (!counts_by_column) return {max_pool(x, window), places};
  const Ints strides = row_major_strides(x.shape());
  Value by_column = places - places % real(strides[1]);
  for (int64_t axis = 2, stride = 1; axis < x.rank(); stride *= x.shape()[axis++]) {
    by_column = by_column + places / real(strides[axis]) % real(x.shape()[axis]) * real(stride);
  }
  return {max_pool(x, window), by_column};
}

Values lower_max_unpool(const OnnxNode& node) {
  const Value x = node.input(0, image);
  const Window window = pool_window(node, x);
  Shape shape = x.shape();
  for (int i = 0; i < x.rank() - 2; ++i) {
    shape[i + 2] = reach(window, i, shape[i + 2]) - window.pads_before[i] - window.pads_after[i];
  }
  if (node.optional_input(2)) shape = node.ints(2);
  const Value zeros = full(node.graph(), {x.dtype(), {element_count(shape)}}, 0);
  return {reshape(
      scatter(Combine::replace, zeros, check_range(node.input(1), zeros.size() - 1, "position"), x),
      shape)};
}

/// Adds columns [batch, channels * window, positions] back into the image that they were cut from.
Values lower_col2im(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 3});
  const Window window = declared_window(node, node.ints(2));
  const int64_t taps = element_count(window.size);
  require(taps > 0 && x.shape()[1] % taps == 0, "{} rows do not form blocks of {}", x.shape()[1],
          taps);
  const Shape shape = joined({x.shape()[0], x.shape()[1] / taps}, node.ints(1));
  const int64_t area = element_count(spatial_axes(shape)), planes = shape[0] * shape[1];
  const int64_t count = element_count(spatial_axes(window.output_shape(shape, 1)));
  require(count == x.shape()[2], "the image has {} blocks, but there are {}", count, x.shape()[2]);

  // What falls into the padding goes to one spare pixel.
  Ints pixels(table_size({taps, count}), area);
  const auto by_position = window.taps(shape);
  for (int64_t position = 0; position < count; ++position) {
    for (const Window::Tap& tap : by_position[position])
      pixels[tap.offset * count + position] = tap.input;
  }
  const Value sums = scatter_add(full(node.graph(), {x.dtype(), {area + 1, planes}}, 0),
                                 constant_list(node.graph(), pixels),
                                 transpose_matrices(reshape(x, {planes, taps * count})), 0);
  return {reshape(transpose_matrices(slice_axis(sums, 0, 0, area)), shape)};
}

/// A depthwise convolution over the past and the input, of which the end is the next past.
Values lower_causal_conv(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 3}), w = node.input(1, {.rank = 3}),
              past = node.optional_input(3);
  const int64_t length = x.shape()[2], dilation = node.attribute("dilation", 1);
  const Conv conv = {{{w.shape()[2]}, {1}, {dilation}, {0}, {0}}, x.shape()[1]};
  require(0 < dilation && dilation <= INT32_MAX && w.size() > 0,
          "the dilation or the kernel is out of range");
  const TensorType state = {x.dtype(), {x.shape()[0], x.shape()[1], reach(conv.window, 0, 1) - 1}};
  if (past) require_type(past.type(), state, "the past state");
  const Value whole = concat({past ? past : full(node.graph(), state, 0), x}, 2);
  const Value y = add_bias(length > 0 ? convolve(conv, whole, w) : x, node.optional_input(2));
  const bool is_plain = node.choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? y : y * sigmoid(y), slice_axis(whole, 2, length, state.shape[2])};
}

/// For each of `count` windows along spatial axis i, how many of its taps lie in [first, end).
Ints count_taps(const Window& window, size_t i, int64_t count, int64_t first, int64_t end) {
  Ints taps(table_size({count}));
  for (int64_t position = 0; position < count; ++position) {
    const int64_t start = position * window.strides[i] - window.pads_before[i];
    taps[position] = window.taps_before(i, end - start) - window.taps_before(i, first - start);
  }
  return taps;
}

/// The padding that ceil_mode adds is never counted, even with count_include_pad.
Values lower_average_pool(const OnnxNode& node) {
  const Value x = node.input(0, image);
  const Window window = pool_window(node, x);
  const Value sums = sum_pool(x, apply_ceil_mode(node, x, window));
  const bool counts_pads = node.attribute("count_include_pad", false);

  Value counts = index_constant(node.graph(), 1);
  for (int i = 0; i < x.rank() - 2; ++i) {
    const int64_t first = counts_pads ? -window.pads_before[i] : 0;
    const int64_t end = x.shape()[i + 2] + (counts_pads ? window.pads_after[i] : 0);
    Ints taps = count_taps(window, i, sums.shape()[i + 2], first, end);
    if (std::ranges::count(taps, taps[0]) == std::ssize(taps)) taps.resize(1);
    counts = counts * along_axis(constant_list(node.graph(), taps), x, i + 2);
  }
  return {sums * (1 / cast(maximum(counts, 1), sums.dtype()))};
}

Values lower_lp_pool(const OnnxNode& node) {
  const Value x = node.input(0, image);
  const Window window = apply_ceil_mode(node, x, pool_window(node, x));
  const auto total = [&](Value powers) { return sum_pool(powers, window); };
  return {p_norm(x, node.attribute("p", 2), total)};
}

Values lower_global_average_pool(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  return {mean(x, axes_from(2, x))};
}

Values lower_global_max_pool(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  return {reduce(Reduction::max, x, axes_from(2, x))};
}

Values lower_global_lp_pool(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  return {p_norm(x, node.attribute("p", 2), axes_from(2, x))};
}

constexpr Lowering rows[] = {
    {.op = "AveragePool", .since_opset = 1, .lower = lower_average_pool, .in_f32 = true},
    {.op = "CausalConvWithState", .since_opset = 27, .lower = lower_causal_conv, .in_f32 = true},
    {.op = "Col2Im", .since_opset = 18, .lower = lower_col2im},
    {.op = "Conv", .since_opset = 1, .lower = lower_conv, .in_f32 = true},
    {.op = "ConvTranspose", .since_opset = 1, .lower = lower_conv_transpose, .in_f32 = true},
    {.op = "GlobalAveragePool",
     .since_opset = 1,
     .lower = lower_global_average_pool,
     .in_f32 = true},
    {.op = "GlobalLpPool", .since_opset = 2, .lower = lower_global_lp_pool, .in_f32 = true},
    {.op = "GlobalMaxPool", .since_opset = 1, .lower = lower_global_max_pool},
    {.op = "LpPool", .since_opset = 2, .lower = lower_lp_pool, .in_f32 = true},
    {.op = "MaxPool", .since_opset = 1, .lower = lower_max_pool},
    {.op = "MaxUnpool", .since_opset = 9, .lower = lower_max_unpool},
    {.op = "ai.graphcore.MultiConv", .since_opset = 0, .lower = lower_multi_conv},
};

}  // namespace

constinit const Lowerings window_ops = rows;

}  // namespace taut
