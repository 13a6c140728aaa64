#include "ops/elementwise.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "ops/constant.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Which element types a function takes, and gives.
enum class TypeClass : uint8_t {
  real,       // Floating point, to the same type.
  numeric,    // Floating point or integer, to the same type.
  bitwise,    // Integer, to the same type.
  predicate,  // Any type, to bool.
  logical,    // bool, to bool.
  selection,  // bool and twice any type, to that type.
};

struct Reals {
  double a, b, c;
};

// Unsigned, so that overflow wraps. The sign matters only to division and to order.
struct Integers {
  uint64_t a, b;
  bool is_signed;

  bool negative(uint64_t x) const { return is_signed && static_cast<int64_t>(x) < 0; }
  uint64_t magnitude(uint64_t x) const { return negative(x) ? -x : x; }
  bool less(uint64_t x, uint64_t y) const {
    return negative(x) == negative(y) ? x < y : negative(x);
  }

  // Towards zero. Dividing by zero gives zero, so that no input can crash the process.
  uint64_t quotient() const {
    const uint64_t size = b == 0 ? 0 : magnitude(a) / magnitude(b);
    return negative(a) == negative(b) ? size : -size;
  }

  uint64_t power() const {
    if (negative(b) && magnitude(a) != 1) return 0;
    uint64_t result = 1;
    for (uint64_t base = a, bits = magnitude(b); bits; bits >>= 1, base *= base) {
      if (bits & 1) result *= base;
    }
    return result;
  }

  // The operands are extended to 64 bits, so the width of their own type does not matter.
  uint64_t shifted_right() const {
    const uint64_t fill = negative(a) ? ~uint64_t{0} : 0;
    return b < 64 ? ((a ^ fill) >> b) ^ fill : fill;
  }
};

/// The operands, the result and the result's gradient.
struct GradArgs {
  Value a, b, c, y, dy;
};

struct Rules {
  Function function;
  std::string_view name;
  size_t arity;
  TypeClass kind;
  double (*real)(Reals);
  uint64_t (*integer)(Integers);
  /// Null where the result is piecewise constant. A rule uses y rather than a where it can, since
  /// the next op usually keeps y anyway.
  Gradients (*gradient)(GradArgs);
};

// As in PyTorch, a tie shares the gradient equally.
Gradients winner_takes_gradient(Value a_wins, const GradArgs& t) {
  const Value da = select(equal(t.a, t.b), 0.5 * t.dy, select(a_wins, t.dy, 0));
  return {da, t.dy - da};
}

// The general formulas give 0 * inf at a = 0, where the limits are 0.
Gradients power_gradient(GradArgs t) {
  const Value da = select(equal(t.b, 0), 0, t.dy * t.b * pow(t.a, t.b - 1));
  const Value flat = logical_and(equal(t.a, 0), less_equal(0, t.b));
  return {da, select(flat, 0, t.dy * t.y * log(t.a))};
}

constexpr double normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

double normal_share_below(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

// gelu_tanh(x) is x sigmoid(z(x)).
constexpr double z_linear = 2 * gelu_tanh_factor::linear, z_cubic = 2 * gelu_tanh_factor::cubic;
double gelu_tanh_gate(double x) { return 1 / (1 + std::exp(-x * (z_linear + z_cubic * x * x))); }

double gelu_tanh_slope(Reals x) {
  const double gate = gelu_tanh_gate(x.a);
  return gate + gate * (1 - gate) * x.a * (z_linear + 3 * z_cubic * x.a * x.a);
}

Gradients gelu_tanh_curvature(GradArgs t) {
  const Value square = t.a * t.a, gate = sigmoid(t.a * (z_linear + z_cubic * square));
  const Value dz = z_linear + 3 * z_cubic * square;
  return {t.dy * gate * (1 - gate) *
          (2 * dz + t.a * (1 - 2 * gate) * dz * dz + 6 * z_cubic * square)};
}

using enum TypeClass;
using F = Function;
using G = Gradients;

// clang-format off
constexpr std::array<Rules, function_count> table = {{
    {F::neg, "neg", 1, numeric,
     [](Reals x) { return -x.a; },
     [](Integers x) { return -x.a; },
     [](GradArgs t) { return G{-t.dy}; }},
    {F::abs, "abs", 1, numeric,
     [](Reals x) { return std::abs(x.a); },
     [](Integers x) { return x.magnitude(x.a); },
     [](GradArgs t) { return G{t.dy * sign(t.a)}; }},
    {F::sign, "sign", 1, numeric,
     [](Reals x) { return x.a > 0 ? 1 : x.a < 0 ? -1 : x.a; },
     [](Integers x) -> uint64_t { return x.negative(x.a) ? -1 : x.a != 0; }},
    {F::floor, "floor", 1, real, [](Reals x) { return std::floor(x.a); }},
    {F::ceil, "ceil", 1, real, [](Reals x) { return std::ceil(x.a); }},
    {F::round, "round", 1, real, [](Reals x) { return std::nearbyint(x.a); }},
    {F::relu, "relu", 1, numeric,
     [](Reals x) { return x.a < 0 ? 0 : x.a; },
     [](Integers x) { return x.negative(x.a) ? 0 : x.a; },
     [](GradArgs t) { return G{select(less(0, t.y), t.dy, 0)}; }},
    {F::sqrt, "sqrt", 1, real, [](Reals x) { return std::sqrt(x.a); }, nullptr,
     [](GradArgs t) { return G{0.5 * t.dy / t.y}; }},
    {F::exp, "exp", 1, real, [](Reals x) { return std::exp(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * t.y}; }},
    {F::expm1, "expm1", 1, real, [](Reals x) { return std::expm1(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * (t.y + 1)}; }},
    {F::log, "log", 1, real, [](Reals x) { return std::log(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / t.a}; }},
    {F::log1p, "log1p", 1, real, [](Reals x) { return std::log1p(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / (t.a + 1)}; }},
    {F::tanh, "tanh", 1, real, [](Reals x) { return std::tanh(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * (1 - t.y * t.y)}; }},
    {F::sigmoid, "sigmoid", 1, real, [](Reals x) { return 1 / (1 + std::exp(-x.a)); }, nullptr,
     [](GradArgs t) { return G{t.dy * t.y * (1 - t.y)}; }},
    {F::erf, "erf", 1, real, [](Reals x) { return std::erf(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * (2 * std::numbers::inv_sqrtpi) * exp(-(t.a * t.a))}; }},
    {F::gelu, "gelu", 1, real, [](Reals x) { return x.a * normal_share_below(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * elementwise(F::gelu_slope, {t.a})}; }},
    {F::gelu_tanh, "gelu_tanh", 1, real, [](Reals x) { return x.a * gelu_tanh_gate(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * elementwise(F::gelu_tanh_slope, {t.a})}; }},
    {F::gelu_slope, "gelu_slope", 1, real,
     [](Reals x) { return normal_share_below(x.a) + x.a * normal_peak * std::exp(-x.a * x.a / 2); },
     nullptr,
     [](GradArgs t) { return G{t.dy * normal_peak * (2 - t.a * t.a) * exp(-0.5 * t.a * t.a)}; }},
    {F::gelu_tanh_slope, "gelu_tanh_slope", 1, real, gelu_tanh_slope, nullptr, gelu_tanh_curvature},
    {F::sin, "sin", 1, real, [](Reals x) { return std::sin(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy * cos(t.a)}; }},
    {F::cos, "cos", 1, real, [](Reals x) { return std::cos(x.a); }, nullptr,
     [](GradArgs t) { return G{-(t.dy * sin(t.a))}; }},
    {F::asin, "asin", 1, real, [](Reals x) { return std::asin(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / sqrt((1 - t.a) * (1 + t.a))}; }},
    {F::acos, "acos", 1, real, [](Reals x) { return std::acos(x.a); }, nullptr,
     [](GradArgs t) { return G{-t.dy / sqrt((1 - t.a) * (1 + t.a))}; }},
    {F::atan, "atan", 1, real, [](Reals x) { return std::atan(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / (1 + t.a * t.a)}; }},
    {F::asinh, "asinh", 1, real, [](Reals x) { return std::asinh(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / sqrt(t.a * t.a + 1)}; }},
    {F::acosh, "acosh", 1, real, [](Reals x) { return std::acosh(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / sqrt((t.a - 1) * (t.a + 1))}; }},
    {F::atanh, "atanh", 1, real, [](Reals x) { return std::atanh(x.a); }, nullptr,
     [](GradArgs t) { return G{t.dy / ((1 - t.a) * (1 + t.a))}; }},
    {F::is_nan, "is_nan", 1, predicate,
     [](Reals x) -> double { return std::isnan(x.a); },
     [](Integers) -> uint64_t { return 0; }},
    {F::logical_not, "not", 1, logical, [](Reals x) -> double { return x.a == 0; }},
    {F::add, "add", 2, numeric,
     [](Reals x) { return x.a + x.b; },
     [](Integers x) { return x.a + x.b; },
     [](GradArgs t) { return G{t.dy, t.dy}; }},
    {F::sub, "sub", 2, numeric,
     [](Reals x) { return x.a - x.b; },
     [](Integers x) { return x.a - x.b; },
     [](GradArgs t) { return G{t.dy, -t.dy}; }},
    {F::mul, "mul", 2, numeric,
     [](Reals x) { return x.a * x.b; },
     [](Integers x) { return x.a * x.b; },
     [](GradArgs t) { return G{t.dy * t.b, t.dy * t.a}; }},
    {F::div, "div", 2, numeric,
     [](Reals x) { return x.a / x.b; },
     [](Integers x) { return x.quotient(); },
     [](GradArgs t) { return G{t.dy / t.b, -(t.dy * t.y / t.b)}; }},
    {F::rem, "rem", 2, numeric,  // With the sign of a, like C's fmod.
     [](Reals x) { return std::fmod(x.a, x.b); },
     [](Integers x) { return x.b == 0 ? 0 : x.a - x.quotient() * x.b; },
     [](GradArgs t) { return G{t.dy, t.dy * (t.y - t.a) / t.b}; }},
    {F::pow, "pow", 2, numeric,
     [](Reals x) { return std::pow(x.a, x.b); },
     [](Integers x) { return x.power(); },
     power_gradient},
    {F::max, "max", 2, numeric,
     [](Reals x) { return x.a > x.b || std::isnan(x.a) ? x.a : x.b; },
     [](Integers x) { return x.less(x.a, x.b) ? x.b : x.a; },
     [](GradArgs t) { return winner_takes_gradient(less(t.b, t.a), t); }},
    {F::min, "min", 2, numeric,
     [](Reals x) { return x.a < x.b || std::isnan(x.a) ? x.a : x.b; },
     [](Integers x) { return x.less(x.a, x.b) ? x.a : x.b; },
     [](GradArgs t) { return winner_takes_gradient(less(t.a, t.b), t); }},
    {F::equal, "equal", 2, predicate,
     [](Reals x) -> double { return x.a == x.b; },
     [](Integers x) -> uint64_t { return x.a == x.b; }},
    {F::less, "less", 2, predicate,
     [](Reals x) -> double { return x.a < x.b; },
     [](Integers x) -> uint64_t { return x.less(x.a, x.b); }},
    {F::less_equal, "less_equal", 2, predicate,
     [](Reals x) -> double { return x.a <= x.b; },
     [](Integers x) -> uint64_t { return !x.less(x.b, x.a); }},
    {F::logical_and, "and", 2, logical, [](Reals x) -> double { return x.a != 0 && x.b != 0; }},
    {F::logical_or, "or", 2, logical, [](Reals x) -> double { return x.a != 0 || x.b != 0; }},
    {F::bit_and, "bit_and", 2, bitwise, nullptr, [](Integers x) { return x.a & x.b; }},
    {F::bit_or, "bit_or", 2, bitwise, nullptr, [](Integers x) { return x.a | x.b; }},
    {F::bit_xor, "bit_xor", 2, bitwise, nullptr, [](Integers x) { return x.a ^ x.b; }},
    {F::shift_left, "shift_left", 2, bitwise, nullptr,
     [](Integers x) { return x.b < 64 ? x.a << x.b : 0; }},
    {F::shift_right, "shift_right", 2, bitwise, nullptr,
     [](Integers x) { return x.shifted_right(); }},
    {F::select, "select", 3, selection, [](Reals x) { return x.a != 0 ? x.b : x.c; }, nullptr,
     [](GradArgs t) { return G{{}, select(t.a, t.dy, 0), select(t.a, 0, t.dy)}; }},
}};
// clang-format on

constexpr bool is_in_order() {
  for (size_t i = 0; i < table.size(); ++i) {
    if (table[i].function != static_cast<Function>(i)) return false;
  }
  return true;
}
static_assert(is_in_order());

const Rules& rules_of(Function function) { return table[static_cast<size_t>(function)]; }

}  // namespace

std::string_view Elementwise::name() const { return rules_of(function).name; }

TensorType Elementwise::infer(const Types& operands) const {
  const Rules& rules = rules_of(function);
  require(operands.size() == rules.arity, "{} takes {} operands, not {}", rules.name, rules.arity,
          operands.size());
  const TensorType& x = operands.back();
  TensorType mask = {DType::boolean, x.shape};
  for (size_t i = rules.kind == selection; i < operands.size(); ++i) {
    require_same_dtype(operands[i], x);
    require_type(operands[i], x, "each input");
  }
  switch (rules.kind) {
    case real: require_float(x); break;
    case numeric: require(x != mask, "the input must hold numbers, but is {}", x); break;
    case bitwise: require(is_integer(x.dtype), "the input must hold integers, but is {}", x); break;
    case predicate: return mask;
    case logical: require_type(x, mask, "the input"); break;
    case selection: require_type(operands[0], mask, "the condition"); break;
  }
  return x;
}

Gradients Elementwise::gradient(const Backward& op) const {
  const auto rule = rules_of(function).gradient;
  if (!rule) return {};
  Values in = op.inputs();
  in.resize(3);
  return rule({in[0], in[1], in[2], op.output(), op.output_gradient()});
}

double Elementwise::apply(double a, double b, double c) const {
  return rules_of(function).real({a, b, c});
}

void Elementwise::evaluate(const Evaluation& op) const {
  const Rules& rules = rules_of(function);
  const In &a = op.in.front(), &b = op.in[op.in.size() / 2];
  const Out& y = op.out[0];
  const bool has_integers = is_integer(a.dtype()), is_signed = !is_unsigned(a.dtype());
  for (int64_t i = 0, size = y.size(); i < size; ++i) {
    if (rules.kind == selection) {
      y.set(i, op.in[a.integer(i) ? 1 : 2], i);
    } else if (has_integers) {
      const Integers x = {static_cast<uint64_t>(a.integer(i)), static_cast<uint64_t>(b.integer(i)),
                          is_signed};
      y.set_integer(i, static_cast<int64_t>(rules.integer(x)));
    } else {
      y.set_real(i, rules.real({a.real(i), b.real(i), 0}));
    }
  }
}

Gradients Cast::gradient(const Backward& op) const {
  return {cast(op.output_gradient(), op.input().dtype())};
}

void Cast::evaluate(const Evaluation& op) const {
  for (int64_t i = 0, size = op.out[0].size(); i < size; ++i) op.out[0].set(i, op.in[0], i);
}

TensorType BitCast::infer(const TensorType& x) const {
  require(size_of(x.dtype) == size_of(to), "{} and {} differ in width", x.dtype, to);
  return {to, x.shape};
}

void BitCast::evaluate(const Evaluation& op) const { copy_elements(op.in[0], op.out[0]); }

Value elementwise(Function function, const std::vector<Term>& operands) {
  Value last;
  Shape shape;
  for (const Term& term : operands) {
    if (!term.value) continue;
    last = term.value;
    shape = broadcast_shapes(shape, last.shape());
  }
  ensure(static_cast<bool>(last), "{} has only numbers for operands", rules_of(function).name);

  Values values;
  for (const Term& term : operands) {
    values.push_back(term.value ? broadcast_to(term.value, shape)
                                : full(last.graph(), {last.dtype(), shape}, term.number));
  }
  return emit_all(Elementwise{function}, values)[0];
}

Value widen(Value x) { return x && is_half(x.dtype()) ? cast(x, DType::f32) : x; }

Value cast(Value x, DType to) { return x.dtype() == to ? x : emit(Cast{to}, x); }

}  // namespace taut
