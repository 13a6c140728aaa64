// The passes for weights that are stored in fewer bits than they are used in.

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/dequantize.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/quantized_matmul.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

Value dequantized(Value looked_up, Value factor) {
  const Gather* lookup = looked_up.defined_by<Gather>();
  if (!lookup || lookup->axis != 0 || !factor.defined_by<Broadcast>()) return {};
  const Value levels = looked_up.operand(0), indices = looked_up.operand(1);
  if (!indices.defined_by<Cast>() || indices.rank() < 2 || indices.size() == 0) return {};
  const Value bytes = indices.operand(0), scales = factor.operand(0);
  const Shape by_block = joined(with_size(bytes.shape(), bytes.rank() - 1, 1), {1});
  if (bytes.dtype() != DType::u8 || levels.rank() != 2 || levels.shape()[0] != 256 ||
      scales.shape() != by_block)
    return {};
  const Value flat = reshape(scales, {scales.size()});
  return reshape(emit(Dequantize{}, reshape(bytes, {flat.size(), bytes.shape().back()}), levels,
                      full_like(flat, 0), flat),
                 looked_up.shape());
}

bool is_cast_wider(Value x) {
  return x.defined_by<Cast>() && size_of(x.operand(0).dtype()) < size_of(x.dtype()) &&
         root_weight(x.operand(0));
}

/// Returns these rows of a matrix that is widened from a stored one, or null for any other.
Value widened_rows(Value table, Value rows) {
  const int64_t count = table.shape()[0];
  const auto rows_of = [&](Value x) {
    return gather(reshape(x, {count, x.size() / count}), rows, 0);
  };
  if (is_cast_wider(table)) return cast(rows_of(table.operand(0)), table.dtype());
  if (table.defined_by<Reshape>() && table.operand(0).defined_by<Dequantize>()) {
    const Values in = table.operand(0).node().operands;
    if (in[0].shape()[0] % count != 0) return {};
    const int64_t blocks = rows.size() * (in[0].shape()[0] / count);
    const Value wide =
        emit(Dequantize{}, reshape(rows_of(in[0]), {blocks, in[0].shape()[1]}), in[1],
             reshape(rows_of(in[2]), {blocks}), reshape(rows_of(in[3]), {blocks}));
    return reshape(wide, joined(rows.shape(), {table.shape()[1]}));
  }
  return in_either_order(table, Function::mul, [&](Value x, Value scale) {
    const bool is_by_row = scale.defined_by<Broadcast>() && x.defined_by<Cast>() &&
                           scale.operand(0).shape() == Shape{count, 1};
    const Value unscaled = is_by_row ? widened_rows(x, rows) : Value();
    return unscaled ? unscaled * rows_of(scale.operand(0)) : unscaled;
  });
}

Value quantized_product(Value a, Value b) {
  const Value matrix = skip<Transpose>(b), blocks = skip<Reshape>(matrix);
  if (!blocks.defined_by<Dequantize>() || blocks.size() == 0) return {};
  const Values in = blocks.node().operands;
  const Constant* levels = in[1].defined_by<Constant>();
  const int64_t codes = in[1].shape()[1], block = blocks.shape()[1];
  // Kernels read a block in groups of 8 codes.
  if (!levels || (codes != 1 && codes != 2) || block % 8 != 0 || matrix.shape()[1] % block != 0)
    return {};
  const double lowest = Elements(levels->value).real(0);
  if (!(std::abs(lowest) <= 256)) return {};
  const QuantizedMatMul op = {8 / codes, static_cast<int64_t>(lowest),
                              b != matrix && b.defined_by<Transpose>()->perm[0] == 1};
  return identical(op.levels(a.dtype()), levels->value) ? emit(op, a, in[0], in[2], in[3])
                                                        : Value();
}

}  // namespace

bool fuse_dequantize(Graph& graph, int64_t max_rows) {
  return graph.may_have<Dequantize>() && rewrite<MatMul>(graph, [&](const MatMul&, Value y) {
           const bool fits =
               y.dtype() == DType::f32 && y.rank() == 2 && y.size() > 0 && y.shape()[0] <= max_rows;
           return fits ? quantized_product(y.operand(0), y.operand(1)) : Value();
         });
}

bool expand_integer_products(Graph& graph) {
  return rewrite<IntegerMatMul>(graph, [](const IntegerMatMul&, Value y) {
    return IntegerMatMul::expand(y.node().operands, DType::f32);
  });
}

bool find_dequantize(Graph& graph) {
  return has_node<Gather>(graph) && rewrite<Elementwise>(graph, [](const Elementwise&, Value y) {
           return is_float(y.dtype()) ? in_either_order(y, Function::mul, dequantized) : Value();
         });
}

void widen_lazily(Graph& graph) {
  if (!graph.may_have<Cast, Dequantize>()) return;
  std::vector<bool> is_wide(graph.nodes().size());
  const auto is_widened = [&](Value x) -> bool { return is_wide[x.node().position]; };
  const auto is_factor = [&](Value x) { return is_widened(x) || root_weight(skip<Broadcast>(x)); };
  for (const auto& node : graph.nodes()) {
    if (node->types.size() != 1) continue;
    const bool follows = (is_view(node->op) || node->op.as<Elementwise>()) &&
                         std::ranges::any_of(node->operands, is_widened) &&
                         std::ranges::all_of(node->operands, is_factor);
    is_wide[node->position] = follows || node->op.as<Dequantize>() || is_cast_wider(node->result());
  }
  if (std::ranges::count(is_wide, true) == 0) return;
  Graph::Nodes nodes = graph.take_nodes();
  for (const bool is_late : {false, true}) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (is_wide[i] == is_late) graph.put_back(std::move(nodes[i]));
    }
  }
  restore_order(graph);
}

bool gather_before_widening(Graph& graph) {
  return rewrite<Gather>(graph, [](const Gather& op, Value y) {
    const Value table = y.operand(0);
    const bool takes_rows = op.axis == 0 && table.rank() == 2 && is_float(table.dtype());
    return takes_rows && y.size() > 0 ? widened_rows(table, y.operand(1)) : Value();
  });
}

}  // namespace taut
