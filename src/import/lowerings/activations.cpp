// Activations and the softmax family. At a kink, the gradient is PyTorch's.

#include "import/lowerings/activations.hpp"

#include "import/lowerings/common.hpp"
#include "ops/softmax.hpp"

namespace taut {

Value leaky_relu(Value x, Term slope) { return select(less(0, x), x, slope * x); }

Value elu(Value x, double alpha, double width) {
  // An overflow in the branch that is not taken would still make the gradient 0 * inf.
  const Value is_positive = less(0, x);
  return select(is_positive, x, alpha * expm1(select(is_positive, 0, x) / width));
}

Value hard_sigmoid(Value x, double alpha, double beta) {
  const Value line = alpha * x + beta;
  return select(less_equal(line, 0), 0, select(less_equal(1, line), 1, line));
}

// max(x, 0) + log(1 + exp(-|x|)). One condition serves both terms, so the slope at 0 is 1/2.
Value softplus(Value x) {
  const Value is_positive = less(0, x);
  return select(is_positive, x, 0) + log1p(exp(select(is_positive, -x, x)));
}

Value softsign(Value x) { return x / (1 + abs(x)); }

Value thresholded_relu(Value x, double threshold) { return select(less(threshold, x), x, 0); }

namespace {

Values lower_leaky_relu(const OnnxNode& node) {
  return {leaky_relu(node.input(0), node.attribute("alpha", 0.01f))};
}

Values lower_prelu(const OnnxNode& node) {
  const Value x = node.input(0);
  return {leaky_relu(x, broadcast_to(node.input(1), x.shape()))};
}

Values lower_thresholded_relu(const OnnxNode& node) {
  return {thresholded_relu(node.input(0), node.attribute("alpha", 1.0f))};
}

Values lower_shrink(const OnnxNode& node) {
  const Value x = as_real(node.input(0));
  const double bias = node.attribute("bias", 0.0f), lambda = node.attribute("lambd", 0.5f);
  const Value y = select(less(x, -lambda), x + bias, select(less(lambda, x), x - bias, 0));
  return {cast(y, node.input(0).dtype())};
}

Values lower_elu(const OnnxNode& node) {
  return {elu(node.input(0), node.attribute("alpha", 1.0f))};
}

Values lower_selu(const OnnxNode& node) {
  return {node.attribute("gamma", 1.05070102f) *
          elu(node.input(0), node.attribute("alpha", 1.67326319f))};
}

Values lower_celu(const OnnxNode& node) {
  const double alpha = node.attribute("alpha", 1.0f);
  return {elu(node.input(0), alpha, alpha)};
}

Values lower_gelu(const OnnxNode& node) {
  const bool is_exact = node.choice("approximate", {"none", "tanh"}) == "none";
  return {elementwise(is_exact ? Function::gelu : Function::gelu_tanh, {node.input(0)})};
}

Values lower_swish(const OnnxNode& node) {
  const Value x = node.input(0);
  return {x * sigmoid(node.attribute("alpha", 1.0f) * x)};
}

/// The activation of the first input, times the second.
template <Values (*activation)(const OnnxNode&)>
Values gated(const OnnxNode& node) {
  require_type(node.input(1).type(), node.input(0).type(), "input 1");
  return {activation(node)[0] * node.input(1)};
}

Values lower_hard_sigmoid(const OnnxNode& node) {
  return {hard_sigmoid(node.input(0), node.attribute("alpha", 0.2f), node.attribute("beta", 0.5f))};
}

Value hard_swish(Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

Value mish(Value x) { return x * tanh(softplus(x)); }

Value hardmax(Value x, int axis) {
  const Value places = positions(x, axis);
  return cast(equal(places, cast(arg_max(x, axis), places.dtype())), x.dtype());
}

/// Before opset 13, these ops treat all axes from `axis` on as one.
template <Value (*formula)(Value, int)>
Values softmax_like(const OnnxNode& node) {
  const Value x = node.input(0);
  if (node.opset() >= 13) return {formula(x, node.axis(x, -1))};
  const int axis = node.axis(x, 1);
  // Flattening would hide from later proofs that the other axes stay apart.
  if (axis == x.rank() - 1) return {formula(x, axis)};
  return {reshape(formula(flatten(x, axis), 1), x.shape())};
}

constexpr Lowering rows[] = {
    {.op = "Celu", .since_opset = 12, .lower = lower_celu, .in_f32 = true},
    {.op = "Elu", .since_opset = 6, .lower = lower_elu, .in_f32 = true},
    {.op = "GeGLU", .since_opset = 29, .lower = gated<lower_gelu>, .in_f32 = true},
    {.op = "Gelu", .since_opset = 20, .lower = lower_gelu},
    {.op = "HardSigmoid", .since_opset = 6, .lower = lower_hard_sigmoid, .in_f32 = true},
    {.op = "HardSwish", .since_opset = 14, .lower = apply<hard_swish>, .in_f32 = true},
    {.op = "Hardmax", .since_opset = 1, .lower = softmax_like<hardmax>, .learnable_inputs = 0},
    {.op = "LeakyRelu", .since_opset = 6, .lower = lower_leaky_relu, .in_f32 = true},
    {.op = "LogSoftmax", .since_opset = 1, .lower = softmax_like<log_softmax>, .in_f32 = true},
    {.op = "Mish", .since_opset = 18, .lower = apply<mish>, .in_f32 = true},
    {.op = "PRelu", .since_opset = 7, .lower = lower_prelu},
    {.op = "Relu", .since_opset = 6, .lower = unary<Function::relu>},
    {.op = "Selu", .since_opset = 6, .lower = lower_selu, .in_f32 = true},
    {.op = "Shrink", .since_opset = 9, .lower = lower_shrink, .in_f32 = true},
    {.op = "Sigmoid", .since_opset = 6, .lower = unary<Function::sigmoid>},
    {.op = "Softmax", .since_opset = 1, .lower = softmax_like<softmax>},
    {.op = "Softplus", .since_opset = 1, .lower = apply<softplus>, .in_f32 = true},
    {.op = "Softsign", .since_opset = 1, .lower = apply<softsign>, .in_f32 = true},
    {.op = "SwiGLU", .since_opset = 28, .lower = gated<lower_swish>, .in_f32 = true},
    {.op = "Swish", .since_opset = 24, .lower = lower_swish, .in_f32 = true},
    {.op = "Tanh", .since_opset = 6, .lower = unary<Function::tanh>},
    {.op = "ThresholdedRelu", .since_opset = 10, .lower = lower_thresholded_relu, .in_f32 = true},
    {.op = "ai.graphcore.Gelu", .since_opset = 0, .lower = unary<Function::gelu_tanh>},
    {.op = "ai.graphcore.GeluErf", .since_opset = 0, .lower = unary<Function::gelu>},
    {.op = "ai.graphcore.Swish", .since_opset = 0, .lower = lower_swish, .in_f32 = true},
};

}  // namespace

constinit const Lowerings activation_ops = rows;

}  // namespace taut
