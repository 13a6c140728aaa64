#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/norm.hpp"
#include "ops/reduce.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

/// Returns x if y is the mean of each row of x, and otherwise null.
Value averaged_by(Value y) {
  double scale = 1;
  const Value total = without_factor(y, scale);
  const Reduce* sum = total.defined_by<Reduce>();
  if (!sum || sum->kind != Reduction::sum || sum->axes != Ints{total.rank() - 1}) return {};
  const Value x = total.operand(0);
  return std::abs(scale * static_cast<double>(x.shape().back()) - 1) < 2e-7 ? x : Value();
}

/// Matches x / sqrt(padded), where `padded` must be the mean of x's squares plus epsilon.
Value norm_from(Value x, Value padded) {
  return in_either_order(padded, Function::add, [&](Value mean_square, Value term) -> Value {
    const std::optional<double> epsilon = uniform_value(term);
    const Value square = averaged_by(mean_square);
    if (!epsilon || !square || !applies(square, Function::mul) ||
        square.node().operands != Values{x, x})
      return {};

    const bool is_centred =
        applies(x, Function::sub) && averaged_by(skip<Broadcast>(x.operand(1))) == x.operand(0);
    const int64_t columns = x.shape().back();
    const Value rows = reshape(is_centred ? x.operand(0) : x, {x.size() / columns, columns});
    const auto row_of = [&](double number) {
      return full(x.graph(), {x.dtype(), {columns}}, number);
    };
    return reshape(emit(Norm{is_centred ? NormKind::layer : NormKind::rms, *epsilon}, rows,
                        row_of(1), row_of(0)),
                   x.shape());
  });
}

Value unit_norm(Value y) {
  if (applies(y, Function::div)) {
    const Value deviation = skip<Broadcast>(y.operand(1));
    return applies(deviation, Function::sqrt) ? norm_from(y.operand(0), deviation.operand(0))
                                              : Value();
  }
  return in_either_order(y, Function::mul, [](Value x, Value factor) -> Value {
    factor = skip<Broadcast>(factor);
    if (applies(factor, Function::pow) && uniform_value(factor.operand(1)) == -0.5)
      return norm_from(x, factor.operand(0));
    const bool is_inverse_root = applies(factor, Function::div) &&
                                 uniform_value(factor.operand(0)) == 1 &&
                                 applies(factor.operand(1), Function::sqrt);
    return is_inverse_root ? norm_from(x, factor.operand(1).operand(0)) : Value();
  });
}

/// Makes the row that y's norm is multiplied by, or added to, its scale or its bias.
Value with_row(Value y, Function function, const UseCounts& readers) {
  return in_either_order(y, function, [&](Value normed, Value row) -> Value {
    const Value result = only_regroups_rows(normed) ? normed.operand(0) : normed;
    const Norm* norm = result.defined_by<Norm>();
    if (!norm || norm->kind == NormKind::batch || result.index() != 0 || !is_one_row(row) ||
        readers.of(normed) != 1 || readers.of(result) != 1)
      return {};
    Values operands = result.node().operands;
    const bool scales = function == Function::mul;
    if (uniform_value(operands[2]) != 0 || (scales && uniform_value(operands[1]) != 1)) return {};
    operands[scales ? 1 : 2] = reshape(row.operand(0), operands[1].shape());
    return reshape(emit_all(*norm, operands)[0], y.shape());
  });
}

}  // namespace

bool find_norms(Graph& graph) {
  const bool has_found = rewrite<Elementwise>(graph, [](const Elementwise&, Value y) {
    return y.dtype() == DType::f32 && y.size() > 0 ? unit_norm(y) : Value();
  });
  if (!has_found) return false;
  for (const Function function : {Function::mul, Function::add}) {
    remove_dead_code(graph);
    const UseCounts readers(graph);
    rewrite<Elementwise>(
        graph, [&](const Elementwise&, Value y) { return with_row(y, function, readers); });
  }
  return true;
}

}  // namespace taut
