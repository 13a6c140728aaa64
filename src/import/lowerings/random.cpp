// Dropout and the random ops.

#include "ops/random.hpp"

#include <bit>
#include <numbers>

#include "import/lowerings/common.hpp"
#include "import/popart.hpp"
#include "import/preparation/evaluation_mode.hpp"

namespace taut {
namespace {

/// A node's own `seed` changes its numbers, but they still depend on the run's seed and step.
template <class Seed>
Value key_for(const OnnxNode& node) {
  const Value key = node.body().next_random_key();
  const Seed* seed = node.find_attribute<Seed>("seed");
  if (!seed) return key;
  const auto bits = std::bit_cast<int64_t>(static_cast<double>(*seed));
  return mix_key(key, index_constant(node.graph(), bits));
}

Value draw(const OnnxNode& node, const Shape& shape) {
  return emit(Draw{shape}, key_for<float>(node));
}

/// Returns null if nothing is dropped. A node without a training_mode input drops during training
/// only if it `follows_popart`.
Value dropout_ratio(const OnnxNode& node, bool has_inputs, bool follows_popart) {
  const auto fixed = [&](double ratio) { return full(node.graph(), {DType::f32, {}}, ratio); };
  Value ratio = has_inputs ? node.optional_scalar(1) : fixed(node.attribute("ratio", 0.5f));
  const Value flag = has_inputs ? node.optional_scalar(2) : Value();
  const bool is_asked = node.mode() == Mode::as_exported && flag && node.evaluate(flag).item() != 0;
  const bool is_implied = !has_inputs && follows_popart && node.body().options.is_for_training;
  if (!node.is_training(is_asked || is_implied) && !always_drops(node.proto())) return {};

  ratio = ratio ? cast(ratio, DType::f32) : fixed(0.5);
  if (!node.body().is_constant(ratio)) return ratio;
  const double number = node.evaluate(ratio).item();
  require(0 <= number && number <= 1, "the ratio must be from 0 to 1, but is {}", number);
  return number == 0 ? Value() : fixed(number);
}

Value scale_kept(Value x, Value is_kept, Value ratio) {
  const Value gain = select(less(ratio, 1), 1 / (1 - ratio), 0);
  return select(is_kept, x * cast(gain, x.dtype()), 0);
}

Values lower_dropout(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value ratio = dropout_ratio(node, node.opset() >= 12, is_from_popart(node.body().model));
  const DType mask_type = node.opset() < 10 ? x.dtype() : DType::boolean;
  node.ignore("seed");
  if (!ratio) return {x, full(node.graph(), {mask_type, x.shape()}, 1)};

  const Value is_kept = emit(Draw{x.shape()}, key_for<int64_t>(node), ratio);
  return {scale_kept(x, is_kept, ratio), cast(is_kept, mask_type)};
}

Values lower_shaped_dropout(const OnnxNode& node) {
  const Value x = node.input(0), ratio = dropout_ratio(node, false, true);
  const auto& shape = node.attribute<Ints>("shape");
  require(broadcast_shapes(shape, x.shape()) == x.shape(),
          "a mask of shape {} does not broadcast to {}", to_string(shape), x.type());
  if (!ratio) return {x};
  return {scale_kept(x, emit(Draw{shape}, key_for<int64_t>(node), ratio), ratio)};
}

Value uniform(const OnnxNode& node, const Shape& shape) {
  const double low = node.attribute("low", 0.0f), high = node.attribute("high", 1.0f);
  return low + (high - low) * draw(node, shape);
}

// Box and Muller's method.
Value normal(const OnnxNode& node, const Shape& shape) {
  const Value radius = sqrt(-2 * log(1 - draw(node, shape)));
  const Value angle = 2 * std::numbers::pi * draw(node, shape);
  return node.attribute("mean", 0.0f) + node.attribute("scale", 1.0f) * radius * cos(angle);
}

template <Value (*distribution)(const OnnxNode&, const Shape&)>
Values of_shape(const OnnxNode& node) {
  return {cast(distribution(node, node.attribute<Ints>("shape")), node.dtype("dtype", DType::f32))};
}

template <Value (*distribution)(const OnnxNode&, const Shape&)>
Values like_input(const OnnxNode& node) {
  const Value x = node.input(0);
  return {cast(distribution(node, x.shape()), node.dtype("dtype", x.dtype()))};
}

Value bernoulli(const OnnxNode& node, const Shape& shape) {
  return less(draw(node, shape), cast(node.input(0), DType::f32));
}

// The largest of the logits plus Gumbel noise is a sample of their softmax.
Values lower_multinomial(const OnnxNode& node) {
  const Value logits = cast(node.input(0, {.rank = 2}), DType::f32);
  const int64_t rows = logits.shape()[0], classes = logits.shape()[1];
  const int64_t samples = node.attribute("sample_size", 1);
  const Value noise = -log(-log(draw(node, {rows, samples, classes}) + 0x1p-26));
  const Value picks = arg_max(reshape(logits, {rows, 1, classes}) + noise, 2);
  return {cast(reshape(picks, {rows, samples}), node.dtype("dtype", DType::i32))};
}

constexpr Lowering rows[] = {
    {.op = "Bernoulli", .since_opset = 15, .lower = like_input<bernoulli>, .learnable_inputs = 0},
    {.op = "Dropout", .since_opset = 7, .lower = lower_dropout, .learnable_inputs = 1},
    {.op = "Multinomial", .since_opset = 7, .lower = lower_multinomial, .learnable_inputs = 0},
    {.op = "RandomNormal", .lower = of_shape<normal>},
    {.op = "RandomNormalLike", .lower = like_input<normal>, .learnable_inputs = 0},
    {.op = "RandomUniform", .lower = of_shape<uniform>},
    {.op = "RandomUniformLike", .lower = like_input<uniform>, .learnable_inputs = 0},
    {.op = "ai.graphcore.ShapedDropout", .since_opset = 0, .lower = lower_shaped_dropout},
};

}  // namespace

constinit const Lowerings random_ops = rows;

}  // namespace taut
