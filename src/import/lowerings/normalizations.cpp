// The norms.

#include <algorithm>

#include "import/lowerings/common.hpp"
#include "ops/norm.hpp"
#include "ops/pool.hpp"

namespace taut {
namespace {

double epsilon_of(const OnnxNode& node) { return node.attribute("epsilon", 1e-5f); }

/// The type of the statistics that a node outputs.
DType stash_type(const OnnxNode& node) { return node.dtype("stash_type", DType::f32); }

/// Normalises over the axes from `axis` on. The scale and bias broadcast to x, and may be null.
Value normalize_from(const Norm& norm, Value x, int axis, Value scale = {}, Value bias = {}) {
  const Value matrix = flatten(x, axis);
  const TensorType row = {x.dtype(), {matrix.shape()[1]}};

  // The primitive applies what is the same for every row; the rest is algebra.
  Shape one_row = x.shape();
  std::fill_n(one_row.begin(), axis, 1);
  const auto fits = [&](Value v) { return !v || broadcast_shapes(v.shape(), one_row) == one_row; };
  if (!fits(scale) || !fits(bias)) {
    const Value y = normalize_from(norm, widen(x), axis) * broadcast_to(widen(scale), x.shape());
    return cast(bias ? y + broadcast_to(widen(bias), x.shape()) : y, x.dtype());
  }
  const auto as_row = [&](Value v, double fallback) {
    if (!v) return full(x.graph(), row, fallback);
    return reshape(v.size() == row.size() ? v : broadcast_to(v, one_row), row.shape);
  };
  return reshape(normalize(norm, matrix, as_row(scale, 1), as_row(bias, 0)).y, x.shape());
}

Values lower_layer_norm(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, -1);
  const Norm norm{NormKind::layer, epsilon_of(node)};
  const DType stash = stash_type(node);
  const Value y = normalize_from(norm, x, axis, node.input(1), node.optional_input(2));
  if (!node.wants_output(1) && !node.wants_output(2)) return {y};

  // The primitive's own statistics carry no gradient.
  const Ints axes = axes_from(axis, x);
  const Value stashed = cast(x, stash), centre = mean(stashed, axes), deviation = stashed - centre;
  return {y, centre, 1 / sqrt(mean(deviation * deviation, axes) + norm.epsilon)};
}

/// The result has the type of the scale.
Values lower_rms_norm(const OnnxNode& node) {
  const Value x = node.input(0), scale = node.input(1);
  const int axis = node.axis(x, -1);
  const Norm norm{NormKind::rms, epsilon_of(node)};
  node.ignore("stash_type");
  if (scale.dtype() == x.dtype()) return {normalize_from(norm, x, axis, scale)};
  return {cast(normalize_from(norm, x, axis), scale.dtype()) * broadcast_to(scale, x.shape())};
}

/// An input with one entry for each index of axis 1 of x.
Value per_channel(const OnnxNode& node, size_t index, Value x) {
  const Value vector = node.input(index, {.rank = 1});
  require(vector.size() == x.shape()[1], "input {} must have {} entries, but is {}", index,
          x.shape()[1], vector.type());
  return vector;
}

Value scale_channels(Value x, Value scale, Value bias) {
  return x * along_axis(scale, x, 1) + along_axis(bias, x, 1);
}

Values lower_instance_norm(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  const Value unit = normalize_from({NormKind::layer, epsilon_of(node)}, x, 2);
  return {scale_channels(unit, per_channel(node, 1, x), per_channel(node, 2, x))};
}

/// Reshapes x to [batch, groups, members].
Value in_groups(const OnnxNode& node, Value x) {
  const int64_t groups = node.attribute<int64_t>("num_groups"), channels = x.shape()[1];
  require(groups > 0 && channels % groups == 0, "{} channels do not form {} groups", channels,
          groups);
  const int64_t members = channels / groups * element_count(spatial_axes(x.shape()));
  return reshape(x, {x.shape()[0], groups, members});
}

/// Before opset 21, the scale and bias have one entry for each group, not each channel.
Values lower_group_norm(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  node.ignore("stash_type");
  Value y = normalize_from({NormKind::layer, epsilon_of(node)}, in_groups(node, x), 2);
  if (node.opset() >= 21) y = reshape(y, x.shape());
  return {reshape(scale_channels(y, per_channel(node, 1, y), per_channel(node, 2, y)), x.shape())};
}

/// It also gives the mean and the inverse standard deviation of each sample's groups, as vectors.
Values lower_group_norm_with_statistics(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2}), grouped = in_groups(node, x);
  const Value scale = per_channel(node, 1, x), bias = per_channel(node, 2, x);
  const Norm norm{NormKind::layer, epsilon_of(node)};
  // PopART programs write a layer norm like this.
  const bool is_layer_norm = x.rank() == 2 && grouped.shape()[1] == 1;
  const Value y =
      is_layer_norm
          ? normalize_from(norm, x, 1, scale, bias)
          : scale_channels(reshape(normalize_from(norm, grouped, 2), x.shape()), scale, bias);

  const Value rows = flatten(grouped, 2), centre = mean(rows, {1}), deviation = rows - centre;
  const Value variance = mean(deviation * deviation, {1});
  return {y, pick(centre, 1, 0), pick(1 / sqrt(variance + norm.epsilon), 1, 0)};
}

struct BatchNorm {
  Value x, scale, bias, running_mean, running_variance;
  double epsilon, momentum;
};

/// The outputs after the first are the running statistics, and before opset 14 also the batch's.
Values batch_norm_by_running_statistics(const BatchNorm& op) {
  const DType dtype = op.x.dtype(), wide = dtype == DType::f64 ? dtype : DType::f32;
  const Value factor = cast(op.scale, wide) / sqrt(cast(op.running_variance, wide) + op.epsilon);
  const Value offset = cast(op.bias, wide) - cast(op.running_mean, wide) * factor;
  return {cast(scale_channels(widen(op.x), factor, offset), dtype), op.running_mean,
          op.running_variance, op.running_mean, op.running_variance};
}

Values batch_norm_by_batch_statistics(const OnnxNode& node, const BatchNorm& op) {
  const DType dtype = op.x.dtype();
  const auto [y, mean, variance] =
      normalize({NormKind::batch, op.epsilon}, op.x, cast(op.scale, dtype), cast(op.bias, dtype));

  // The stored variance is unbiased, as in PyTorch. The node's outputs follow ONNX, and are not.
  const auto count = static_cast<double>(op.x.size()) / static_cast<double>(op.scale.size());
  const auto observe = [&](Value statistic, Value batch) {
    node.observe({statistic, reshape(batch, statistic.shape()), op.momentum});
  };
  observe(node.input(3), mean);
  observe(node.input(4), variance * (count / std::max(count - 1, 1.0)));

  const auto blend = [&](Value running, Value batch) {
    return op.momentum * running + (1 - op.momentum) * cast(batch, running.dtype());
  };
  return {y, blend(op.running_mean, mean), blend(op.running_variance, variance), cast(mean, dtype),
          cast(variance, dtype)};
}

Values lower_batch_norm(const OnnxNode& node) {
  const Value input = node.input(0, {.least_rank = 1});
  // With spatial=0, each element of a sample is a channel of its own.
  const bool is_spatial = node.attribute("spatial", true);
  const Value x = input.rank() == 1 || !is_spatial ? flatten(input, 1) : input;
  const auto vector = [&](size_t index) {
    return is_spatial ? per_channel(node, index, x) : reshape(node.input(index), {x.shape()[1]});
  };
  const BatchNorm op = {x,
                        vector(1),
                        vector(2),
                        vector(3),
                        vector(4),
                        epsilon_of(node),
                        node.attribute("momentum", 0.9f)};
  // TorchScript writes a training InstanceNorm with the five outputs of the earlier opsets.
  const bool as_exported = node.opset() >= 14
                               ? node.attribute("training_mode", node.output_count() == 5)
                               : node.wants_output(1);
  Values results = node.is_training(as_exported) ? batch_norm_by_batch_statistics(node, op)
                                                 : batch_norm_by_running_statistics(op);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = reshape(results[i], node.input(i == 0 ? 0 : 3).shape());
  return results;
}

Values lower_lp_norm(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value length = p_norm(x, node.attribute("p", 2), Ints{node.axis(x, -1)});
  return {x / select(equal(length, 0), 1, length)};
}

Values lower_mean_variance_norm(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = resolve_axes(node.attribute("axes", Ints{0, 2, 3}), x.rank());
  if (axes.empty()) axes = indices_up_to(x.rank());
  const Value deviation = x - mean(x, axes);
  const Value spread = p_norm(deviation, 2, [&](Value squares) { return mean(squares, axes); });
  return {deviation / (spread + node.attribute("epsilon", 1e-9f))};
}

/// x / (bias + alpha * m)^beta, where m is the mean square over `size` neighbouring channels.
Values lower_local_response_norm(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  const auto size = node.attribute<int64_t>("size");
  require(size > 0, "the size must be positive, but is {}", size);
  const Window across_channels = {.size = {size, 1},
                                  .strides = {1, 1},
                                  .dilations = {1, 1},
                                  .pads_before = {(size - 1) / 2, 0},
                                  .pads_after = {size / 2, 0}};
  const Shape planes = {x.shape()[0], 1, x.shape()[1], element_count(spatial_axes(x.shape()))};
  const Value sums = reshape(sum_pool(reshape(x * x, planes), across_channels), x.shape());
  const double weight = node.attribute("alpha", 1e-4f) / static_cast<double>(size);
  const Value base = node.attribute("bias", 1.0f) + weight * sums;
  return {x * pow(base, -node.attribute("beta", 0.75f))};
}

/// (image * scale - offsets) * scales over three last channels, and a fourth of zeros.
Values lower_normalize_image(const OnnxNode& node) {
  const Value image = node.input(0, {.least_rank = 1}), offsets = node.input(1, {.rank = 1});
  require(image.shape().back() == 3, "the image must end with 3 channels, but is {}", image.type());
  require_float(offsets.type());
  const Value x = cast(image, widen(offsets).dtype()) * node.attribute<float>("scale");
  const Value y = (x - widen(offsets)) * widen(node.input(2, {.rank = 1}));
  return {fit_axis(cast(y, offsets.dtype()), y.rank() - 1, 4)};
}

constexpr Lowering rows[] = {
    {.op = "BatchNormalization", .since_opset = 7, .lower = lower_batch_norm},
    {.op = "GroupNormalization", .since_opset = 18, .lower = lower_group_norm, .in_f32 = true},
    {.op = "InstanceNormalization", .since_opset = 6, .lower = lower_instance_norm, .in_f32 = true},
    {.op = "LRN", .since_opset = 1, .lower = lower_local_response_norm, .in_f32 = true},
    // onnxruntime's optimiser wrote this op before it became standard in opset 17.
    {.op = "LayerNormalization", .since_opset = 1, .lower = lower_layer_norm},
    {.op = "LpNormalization", .since_opset = 1, .lower = lower_lp_norm, .in_f32 = true},
    {.op = "MeanVarianceNormalization",
     .since_opset = 9,
     .lower = lower_mean_variance_norm,
     .in_f32 = true},
    {.op = "RMSNormalization", .since_opset = 23, .lower = lower_rms_norm},
    {.op = "ai.graphcore.GroupNormalization",
     .since_opset = 0,
     .lower = lower_group_norm_with_statistics,
     .in_f32 = true},
    {.op = "ai.graphcore.NormalizeImage",
     .since_opset = 0,
     .lower = lower_normalize_image,
     .learnable_inputs = 1},
};

}  // namespace

constinit const Lowerings normalization_ops = rows;

}  // namespace taut
