#include <array>
#include <numbers>

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

/// The coefficients of a cubic, from the constant term up.
using Cubic = std::array<double, 4>;

/// Returns y as a cubic in x, if a few nodes compute it so.
std::optional<Cubic> as_cubic(Value y, Value x, int depth = 7) {
  if (y == x) return Cubic{0, 1};
  if (const std::optional<double> number = uniform_value(y)) return Cubic{*number};
  if (depth == 0) return std::nullopt;
  double scale = 1;
  const Value scaled = without_factor(y, scale);
  const bool adds = applies(y, Function::add);
  if (scaled == y && !adds && !applies(y, Function::mul)) return std::nullopt;
  const auto a = as_cubic(scaled == y ? y.operand(0) : scaled, x, depth - 1);
  const auto b = !a ? a : scaled == y ? as_cubic(y.operand(1), x, depth - 1) : Cubic{scale};
  if (!b) return b;

  Cubic result = {};
  for (size_t i = 0; i < result.size(); ++i) {
    if (adds) result[i] = (*a)[i] + (*b)[i];
    for (size_t j = 0; !adds && j < result.size(); ++j) {
      if ((*a)[i] == 0 || (*b)[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += (*a)[i] * (*b)[j];
    }
  }
  return result;
}

/// Files hold their constants in f32.
bool is_about(const std::optional<Cubic>& found, const Cubic& expected) {
  return found && std::ranges::equal(*found, expected, [](double a, double b) {
           return std::abs(a - b) <= 4e-7 * std::abs(b);
         });
}

/// Matches a multiple of x times a multiple of 1 + erf(x / sqrt(2)), or of its approximation.
Value gelu_from(Value multiple, Value gate) {
  const auto is_curve = [](Value y) {
    return applies(y, Function::erf) || applies(y, Function::tanh);
  };
  int steps = 0;
  const Value curve = first_producer(gate, is_curve, [&](Value y) {
    return ++steps < 8 &&
           (applies(y, Function::add) || applies(y, Function::mul) || applies(y, Function::div));
  });
  const std::optional<Cubic> outer = curve ? as_cubic(gate, curve, 3) : std::nullopt;
  if (!outer || !is_about(outer, {(*outer)[0], (*outer)[0]})) return {};

  const bool is_exact = applies(curve, Function::erf);
  const Cubic inner = is_exact ? Cubic{0, 1 / std::numbers::sqrt2}
                               : Cubic{0, gelu_tanh_factor::linear, 0, gelu_tanh_factor::cubic};
  double scale = 2 * (*outer)[0];
  for (Value x = multiple, last; x != last; last = x, x = without_factor(x, scale)) {
    if (!is_about(as_cubic(curve.operand(0), x), inner)) continue;
    const Value y = elementwise(is_exact ? Function::gelu : Function::gelu_tanh, {x});
    return scale == 1 ? y : y * scale;
  }
  return {};
}

/// Where the half comes last, the rule above has left twice the result.
Value without_cancelling_factors(Value y) {
  double scale = 1;
  const Value x = without_factor(without_factor(y, scale), scale);
  return scale == 1 && (applies(x, Function::gelu) || applies(x, Function::gelu_tanh)) ? x
                                                                                       : Value();
}

}  // namespace

bool find_gelu(Graph& graph) {
  return rewrite<Elementwise>(graph, [](const Elementwise&, Value y) {
    if (y.dtype() != DType::f32) return Value();
    const Value found = in_either_order(y, Function::mul, gelu_from);
    return found ? found : without_cancelling_factors(y);
  });
}

}  // namespace taut
