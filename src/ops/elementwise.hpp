#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace taut {

enum class Function : uint8_t {
  // These functions take one operand.
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,
  relu,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  tanh,
  sigmoid,
  erf,
  // GELU, its approximation by tanh, and their derivatives.
  gelu,
  gelu_tanh,
  gelu_slope,
  gelu_tanh_slope,
  sin,
  cos,
  asin,
  acos,
  atan,
  asinh,
  acosh,
  atanh,
  is_nan,
  logical_not,
  // These functions take two operands.
  add,
  sub,
  mul,
  div,
  rem,
  pow,
  max,
  min,
  equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // This function takes three operands.
  select,
};
inline constexpr int function_count = static_cast<int>(Function::select) + 1;

/// gelu_tanh(x) = x (1 + tanh(linear x + cubic x^3)) / 2
namespace gelu_tanh_factor {
inline constexpr double linear = 0.7978845608028654, cubic = 0.044715 * linear;
}  // namespace gelu_tanh_factor

/// A function of the operands' elements. All operands have one shape.
struct Elementwise {
  Function function;

  std::string_view name() const;
  TensorType infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  /// Returns the result for floating-point or boolean operands. Surplus operands are ignored.
  double apply(double a, double b, double c) const;
};

/// Whether y is a result of this function.
inline bool applies(Value y, Function function) {
  const Elementwise* op = y.defined_by<Elementwise>();
  return op && op->function == function;
}

/// Floating-point values are truncated on their way to an integer type.
struct Cast {
  static constexpr std::string_view name = "cast";
  DType to = DType::f32;

  Fields fields() { return {{"to", &to}}; }
  TensorType infer(const TensorType& x) const { return {to, x.shape}; }
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// The same bits, as another type of the same width.
struct BitCast {
  static constexpr std::string_view name = "bit_cast";
  DType to = DType::f32;

  Fields fields() { return {{"to", &to}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward&) const { return {}; }
  void evaluate(const Evaluation& op) const;
};

/// An operand that may be a plain number, which takes the element type of the other operands.
struct Term {
  Term(Value given) : value(given) {}    // NOLINT(google-explicit-constructor)
  Term(double given) : number(given) {}  // NOLINT(google-explicit-constructor)

  Value value;
  double number = 0;
};

/// Broadcasts the operands together, as NumPy does. At least one must be a Value.
Value elementwise(Function function, const std::vector<Term>& operands);
Value cast(Value x, DType to);
/// Casts 16-bit floats to f32, for a formula whose intermediate values would overflow or cancel.
Value widen(Value x);

inline Value operator-(Value x) { return elementwise(Function::neg, {x}); }
inline Value abs(Value x) { return elementwise(Function::abs, {x}); }
inline Value sign(Value x) { return elementwise(Function::sign, {x}); }
inline Value floor(Value x) { return elementwise(Function::floor, {x}); }
inline Value round(Value x) { return elementwise(Function::round, {x}); }
inline Value relu(Value x) { return elementwise(Function::relu, {x}); }
inline Value sqrt(Value x) { return elementwise(Function::sqrt, {x}); }
inline Value exp(Value x) { return elementwise(Function::exp, {x}); }
inline Value expm1(Value x) { return elementwise(Function::expm1, {x}); }
inline Value log(Value x) { return elementwise(Function::log, {x}); }
inline Value log1p(Value x) { return elementwise(Function::log1p, {x}); }
inline Value tanh(Value x) { return elementwise(Function::tanh, {x}); }
inline Value sigmoid(Value x) { return elementwise(Function::sigmoid, {x}); }
inline Value erf(Value x) { return elementwise(Function::erf, {x}); }
inline Value sin(Value x) { return elementwise(Function::sin, {x}); }
inline Value cos(Value x) { return elementwise(Function::cos, {x}); }
inline Value is_nan(Value x) { return elementwise(Function::is_nan, {x}); }
inline Value logical_not(Value x) { return elementwise(Function::logical_not, {x}); }

inline Value operator+(Term a, Term b) { return elementwise(Function::add, {a, b}); }
inline Value operator-(Term a, Term b) { return elementwise(Function::sub, {a, b}); }
inline Value operator*(Term a, Term b) { return elementwise(Function::mul, {a, b}); }
inline Value operator/(Term a, Term b) { return elementwise(Function::div, {a, b}); }
inline Value operator%(Term a, Term b) { return elementwise(Function::rem, {a, b}); }
inline Value pow(Term a, Term b) { return elementwise(Function::pow, {a, b}); }
inline Value maximum(Term a, Term b) { return elementwise(Function::max, {a, b}); }
inline Value minimum(Term a, Term b) { return elementwise(Function::min, {a, b}); }
inline Value equal(Term a, Term b) { return elementwise(Function::equal, {a, b}); }
inline Value less(Term a, Term b) { return elementwise(Function::less, {a, b}); }
inline Value less_equal(Term a, Term b) { return elementwise(Function::less_equal, {a, b}); }
inline Value logical_and(Value a, Value b) { return elementwise(Function::logical_and, {a, b}); }
inline Value logical_or(Value a, Value b) { return elementwise(Function::logical_or, {a, b}); }

inline Value select(Value condition, Term then, Term otherwise) {
  return elementwise(Function::select, {condition, then, otherwise});
}

/// Unlike maximum and minimum, these give x the whole gradient at the bound, as PyTorch does.
inline Value at_least(Value x, Term low) { return select(less(x, low), low, x); }
inline Value at_most(Value x, Term high) { return select(less(high, x), high, x); }
inline Value clamp(Value x, Term low, Term high) { return at_most(at_least(x, low), high); }

}  // namespace taut
