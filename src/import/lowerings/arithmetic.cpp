// Arithmetic, comparison, logic and casts.

#include <cmath>
#include <numbers>

#include "import/lowerings/common.hpp"

namespace taut {
namespace {

using F = Function;

template <Function function>
Values binary(const OnnxNode& node) {
  return {elementwise(function, {node.input(0), node.input(1)})};
}

template <Function function>
Values swapped(const OnnxNode& node) {
  return {elementwise(function, {node.input(1), node.input(0)})};
}

template <Function function>
Values variadic(const OnnxNode& node) {
  Value result;
  for (const Value x : node.inputs()) result = result ? elementwise(function, {result, x}) : x;
  return {result};
}

Value reciprocal(Value x) { return 1 / x; }
Value tangent(Value x) { return sin(x) / cos(x); }
Value hyperbolic_sine(Value x) { return 0.5 * (expm1(x) - expm1(-x)); }
Value hyperbolic_cosine(Value x) { return 0.5 * (exp(x) + exp(-x)); }

Value error_function(Value x) { return cast(erf(as_real(x)), x.dtype()); }
Value error_complement(Value x) { return 1 - erf(x); }

Values lower_xor(const OnnxNode& node) {
  return {logical_not(equal(node.input(0), node.input(1)))};
}

Value bitwise_not(Value x) { return -x - 1; }

Values lower_bit_shift(const OnnxNode& node) {
  node.attribute<std::string>("direction");  // It has no default.
  return node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? binary<F::shift_left>(node)
                                                               : binary<F::shift_right>(node);
}

Values lower_bit_cast(const OnnxNode& node) {
  return {emit(BitCast{resolve_dtype(node.attribute<int64_t>("to"))}, node.input(0))};
}

Values lower_mean(const OnnxNode& node) {
  return {variadic<F::add>(node)[0] / real(std::ssize(node.inputs()))};
}

/// The remainder has the sign of the divisor.
Values lower_remainder(const OnnxNode& node) {
  const Value b = node.input(1), rest = node.input(0) % b;
  const Value has_wrong_sign = select(less(b, 0), less(0, rest), less(rest, 0));
  return {select(has_wrong_sign, rest + b, rest)};
}

Values lower_mod(const OnnxNode& node) {
  return node.attribute("fmod", false) ? binary<F::rem>(node) : lower_remainder(node);
}

/// The result has the type of the base, whatever that of the exponent.
Values lower_pow(const OnnxNode& node) {
  const Value base = node.input(0), exponent = node.input(1);
  DType common = base.dtype();
  if (is_integer(common) && exponent.dtype() != common) {
    common = is_float(exponent.dtype()) ? DType::f64 : DType::i64;
  }
  return {cast(pow(cast(base, common), cast(exponent, common)), base.dtype())};
}

Values lower_is_inf(const OnnxNode& node) {
  const Value x = node.input(0);
  require_float(x.type());
  Value found = full(node.graph(), {DType::boolean, x.shape()}, 0);
  if (node.attribute("detect_positive", true)) found = equal(x, INFINITY);
  if (node.attribute("detect_negative", true)) found = logical_or(found, equal(x, -INFINITY));
  return {found};
}

Values lower_where(const OnnxNode& node) {
  return {select(node.input(0), node.input(1), node.input(2))};
}

Value clip(Value x, Value low, Value high) {
  if (low) x = at_least(x, low);
  return high ? at_most(x, high) : x;
}

Values lower_clip(const OnnxNode& node) {
  return {clip(node.input(0), node.optional_scalar(1), node.optional_scalar(2))};
}

Values lower_clip_by_attributes(const OnnxNode& node) {
  const Value x = node.input(0);
  const auto bound = [&](std::string_view name) {
    const auto* number = node.find_attribute<float>(name);
    return number ? full_like(x, *number) : Value();
  };
  return {clip(x, bound("min"), bound("max"))};
}

Values cast_input(const OnnxNode& node, DType to) {
  // These attributes concern only 8-bit floats.
  node.ignore("saturate");
  node.ignore("round_mode");
  return {node.body().roundings.cast(node.input(0), to)};
}

Values lower_cast(const OnnxNode& node) {
  return cast_input(node, resolve_dtype(node.attribute<int64_t>("to")));
}

Values lower_cast_like(const OnnxNode& node) { return cast_input(node, node.input(1).dtype()); }

Values lower_bitwise_xnor(const OnnxNode& node) {
  return {bitwise_not(binary<F::bit_xor>(node)[0])};
}

/// The smaller coordinate is divided by the larger, so that the gradient is finite on both axes.
/// At the origin the divisor is infinite, which makes the gradient 0.
Values lower_atan2(const OnnxNode& node) {
  using std::numbers::pi;
  const Value y = node.input(0), x = node.input(1);
  require_float(y.type());
  const auto has_sign_bit = [](Value v) { return logical_or(less(v, 0), less(1 / v, 0)); };
  const Value is_steep = less(abs(x), abs(y));
  const Value small = select(is_steep, x, y), large = select(is_steep, y, x);
  const Value ratio = select(equal(abs(small), INFINITY), sign(small) * sign(large),
                             small / select(equal(large, 0), INFINITY, large));
  const Value angle = elementwise(F::atan, {ratio});
  const Value half_turn = select(has_sign_bit(y), -pi, full_like(y, pi));
  const Value flat = select(has_sign_bit(x), half_turn + angle, angle);
  return {select(is_steep, 0.5 * half_turn - angle, flat)};
}

/// Unlike ONNX's Round, it takes halves away from zero.
Value round_outwards(Value x) {
  const Value whole = floor(abs(x));
  return sign(x) * select(less_equal(0.5, abs(x) - whole), whole + 1, whole);
}

/// Integers are multiplied as reals, and then truncated.
Value scaled(Value x, double factor) { return cast(factor * as_real(x), x.dtype()); }

Values lower_scale(const OnnxNode& node) {
  return {scaled(node.input(0), node.attribute<float>("scale"))};
}

/// A scale that is an input replaces the attribute.
Values lower_scaled_add(const OnnxNode& node) {
  const auto term = [&](size_t index, std::string_view attribute) {
    const Value x = node.input(index), given = node.optional_scalar(2 + index);
    const double fixed = node.attribute(attribute, 1.0f);
    return given ? cast(given, x.dtype()) * x : scaled(x, fixed);
  };
  const Value first = term(0, "scale0");
  return {first + term(1, "scale1")};
}

/// The remainder has the sign of the dividend, as in C.
Values lower_increment_mod(const OnnxNode& node) {
  const double increment = node.attribute<float>("increment"),
               modulus = node.attribute<float>("modulus");
  require(modulus > 0, "the modulus must be positive, but is {}", modulus);
  return {(node.input(0) + increment) % modulus};
}

constexpr Lowering rows[] = {
    {.op = "Abs", .since_opset = 6, .lower = unary<F::abs>},
    {.op = "Acos", .since_opset = 7, .lower = unary<F::acos>},
    {.op = "Acosh", .since_opset = 9, .lower = unary<F::acosh>},
    {.op = "Add", .since_opset = 7, .lower = binary<F::add>},
    {.op = "And", .since_opset = 7, .lower = binary<F::logical_and>},
    {.op = "Asin", .since_opset = 7, .lower = unary<F::asin>},
    {.op = "Asinh", .since_opset = 9, .lower = unary<F::asinh>},
    {.op = "Atan", .since_opset = 7, .lower = unary<F::atan>},
    {.op = "Atanh", .since_opset = 9, .lower = unary<F::atanh>},
    {.op = "BitCast", .since_opset = 26, .lower = lower_bit_cast, .learnable_inputs = 0},
    {.op = "BitShift", .since_opset = 11, .lower = lower_bit_shift},
    {.op = "BitwiseAnd", .since_opset = 18, .lower = binary<F::bit_and>},
    {.op = "BitwiseNot", .since_opset = 18, .lower = apply<bitwise_not>},
    {.op = "BitwiseOr", .since_opset = 18, .lower = binary<F::bit_or>},
    {.op = "BitwiseXor", .since_opset = 18, .lower = binary<F::bit_xor>},
    {.op = "Cast", .since_opset = 6, .lower = lower_cast},
    {.op = "CastLike", .since_opset = 15, .lower = lower_cast_like, .learnable_inputs = 1},
    {.op = "Ceil", .since_opset = 6, .lower = unary<F::ceil>, .learnable_inputs = 0},
    {.op = "Clip", .since_opset = 6, .lower = lower_clip_by_attributes},
    {.op = "Clip", .since_opset = 11, .lower = lower_clip, .learnable_inputs = 1},
    {.op = "Cos", .since_opset = 7, .lower = unary<F::cos>},
    {.op = "Cosh", .since_opset = 9, .lower = apply<hyperbolic_cosine>, .in_f32 = true},
    {.op = "Div", .since_opset = 7, .lower = binary<F::div>},
    {.op = "Equal", .since_opset = 7, .lower = binary<F::equal>, .learnable_inputs = 0},
    {.op = "Erf", .since_opset = 9, .lower = apply<error_function>, .in_f32 = true},
    // This op is not standard, but tf2onnx writes it for Keras's GELU.
    {.op = "Erfc", .since_opset = 1, .lower = apply<error_complement>, .in_f32 = true},
    {.op = "Exp", .since_opset = 6, .lower = unary<F::exp>},
    {.op = "Expm1", .since_opset = 29, .lower = unary<F::expm1>},
    {.op = "Floor", .since_opset = 6, .lower = unary<F::floor>, .learnable_inputs = 0},
    {.op = "Greater", .since_opset = 7, .lower = swapped<F::less>, .learnable_inputs = 0},
    {.op = "GreaterOrEqual",
     .since_opset = 12,
     .lower = swapped<F::less_equal>,
     .learnable_inputs = 0},
    {.op = "IsInf", .since_opset = 10, .lower = lower_is_inf, .learnable_inputs = 0},
    {.op = "IsNaN", .since_opset = 9, .lower = unary<F::is_nan>, .learnable_inputs = 0},
    {.op = "Less", .since_opset = 7, .lower = binary<F::less>, .learnable_inputs = 0},
    {.op = "LessOrEqual", .since_opset = 12, .lower = binary<F::less_equal>, .learnable_inputs = 0},
    {.op = "Log", .since_opset = 6, .lower = unary<F::log>},
    {.op = "Log1p", .since_opset = 29, .lower = unary<F::log1p>},
    {.op = "Max", .since_opset = 6, .lower = variadic<F::max>},
    {.op = "Mean", .since_opset = 6, .lower = lower_mean, .in_f32 = true},
    {.op = "Min", .since_opset = 6, .lower = variadic<F::min>},
    {.op = "Mod", .since_opset = 10, .lower = lower_mod, .learnable_inputs = 1},
    {.op = "Mul", .since_opset = 7, .lower = binary<F::mul>},
    {.op = "Neg", .since_opset = 6, .lower = unary<F::neg>},
    {.op = "Not", .since_opset = 1, .lower = unary<F::logical_not>},
    {.op = "Or", .since_opset = 7, .lower = binary<F::logical_or>},
    {.op = "Pow", .since_opset = 7, .lower = lower_pow, .learnable_inputs = 1, .in_f32 = true},
    {.op = "Reciprocal", .since_opset = 6, .lower = apply<reciprocal>},
    {.op = "Round", .since_opset = 11, .lower = unary<F::round>, .learnable_inputs = 0},
    {.op = "Sign", .since_opset = 9, .lower = unary<F::sign>, .learnable_inputs = 0},
    {.op = "Sin", .since_opset = 7, .lower = unary<F::sin>},
    {.op = "Sinh", .since_opset = 9, .lower = apply<hyperbolic_sine>, .in_f32 = true},
    {.op = "Sqrt", .since_opset = 6, .lower = unary<F::sqrt>},
    {.op = "Sub", .since_opset = 7, .lower = binary<F::sub>},
    {.op = "Sum", .since_opset = 6, .lower = variadic<F::add>, .in_f32 = true},
    {.op = "Tan", .since_opset = 7, .lower = apply<tangent>, .in_f32 = true},
    {.op = "Where", .since_opset = 9, .lower = lower_where},
    {.op = "Xor", .since_opset = 7, .lower = lower_xor},
    {.op = "ai.graphcore.Atan2", .since_opset = 0, .lower = lower_atan2, .in_f32 = true},
    {.op = "ai.graphcore.BitwiseAnd", .since_opset = 0, .lower = binary<F::bit_and>},
    {.op = "ai.graphcore.BitwiseNot", .since_opset = 0, .lower = apply<bitwise_not>},
    {.op = "ai.graphcore.BitwiseOr", .since_opset = 0, .lower = binary<F::bit_or>},
    {.op = "ai.graphcore.BitwiseXnor", .since_opset = 0, .lower = lower_bitwise_xnor},
    {.op = "ai.graphcore.BitwiseXor", .since_opset = 0, .lower = binary<F::bit_xor>},
    {.op = "ai.graphcore.Expm1", .since_opset = 0, .lower = unary<F::expm1>},
    {.op = "ai.graphcore.Fmod", .since_opset = 0, .lower = binary<F::rem>},
    {.op = "ai.graphcore.IncrementMod",
     .since_opset = 0,
     .lower = lower_increment_mod,
     .in_f32 = true},
    {.op = "ai.graphcore.Log1p", .since_opset = 0, .lower = unary<F::log1p>},
    {.op = "ai.graphcore.NearbyInt",
     .since_opset = 0,
     .lower = unary<F::round>,
     .learnable_inputs = 0},
    {.op = "ai.graphcore.Remainder", .since_opset = 0, .lower = lower_remainder},
    {.op = "ai.graphcore.Round",
     .since_opset = 0,
     .lower = apply<round_outwards>,
     .learnable_inputs = 0},
    {.op = "ai.graphcore.Scale", .since_opset = 0, .lower = lower_scale, .in_f32 = true},
    {.op = "ai.graphcore.ScaledAdd", .since_opset = 0, .lower = lower_scaled_add, .in_f32 = true},
};

}  // namespace

constinit const Lowerings arithmetic_ops = rows;

}  // namespace taut
