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
  if (skip<Reshape>(table).defined_by<Dequantize>()) {
    const Values in = skip<Reshape>(table).node().operands;
    if (in[0].shape()[0] % count != 0 || in[3].rank() == 2) return {};
    const int64_t blocks = rows.size() * (in[0].shape()[0] / count);
    const Value wide =
        emit(Dequantize{}, reshape(rows_of(in[0]), {blocks, in[0].shape()[1]}), in[1],
             reshape(rows_of(in[2]), {blocks}), reshape(rows_of(in[3]), {blocks}));
    return reshape(wide, joined(rows.shape(), {table.shape()[1]}));
  }
  const auto combined = [&](Value x, Value spread) -> Value {
    const Value thin = skip<Broadcast>(spread);
    const bool is_by_row = thin.shape() == Shape{count, 1};
    const bool follows_cast = x.defined_by<Cast>() || applies(x, Function::sub);
    if (thin == spread || !follows_cast || (!is_by_row && thin.rank() == 2 && thin.shape()[0] > 1))
      return {};
    const Value own = widened_rows(x, rows);
    if (!own) return {};
    const Value numbers = is_by_row ? rows_of(thin) : reshape(thin, {thin.size()});
    return applies(table, Function::sub) ? own - numbers : own * numbers;
  };
  return applies(table, Function::sub) ? combined(table.operand(0), table.operand(1))
                                       : in_either_order(table, Function::mul, combined);
}

// Kernels read a block in groups of so many codes.
constexpr int64_t code_group = 8;

bool may_be_quantized(Value product, int64_t max_rows) {
  return product.dtype() == DType::f32 && product.rank() == 2 && product.size() > 0 &&
         product.shape()[0] <= max_rows;
}

/// Returns a Dequantize for (bytes - zero points) * scales, or null for any other formula. Null
/// scales stand for 1.
Value scaled_bytes(Value centred, Value scales) {
  const bool has_zeros = applies(centred, Function::sub);
  const Value wide = has_zeros ? centred.operand(0) : centred;
  if (!wide.defined_by<Cast>() || wide.size() == 0 || wide.shape()[1] % code_group != 0) return {};
  const Value bytes = wide.operand(0);
  const bool is_signed = bytes.dtype() == DType::i8;
  if ((!is_signed && bytes.dtype() != DType::u8) ||
      !(root_weight(bytes) || bytes.defined_by<Constant>()))
    return {};
  Graph& graph = wide.graph();
  const Value zeros = has_zeros ? centred.operand(1) : full(graph, {wide.dtype(), {}}, 0);
  if (!scales) scales = full(graph, {wide.dtype(), {}}, 1);
  const int64_t rows = wide.shape()[0], columns = wide.shape()[1];
  for (const Shape& thin : {Shape{rows, 1}, Shape{1, columns}}) {
    const auto fits = [&](Value x) {
      return broadcast_shapes(skip<Broadcast>(x).shape(), thin) == thin;
    };
    if (!fits(zeros) || !fits(scales)) continue;
    const auto spread = [&](Value x) {
      return reshape(broadcast_to(skip<Broadcast>(x), thin), thin[1] == 1 ? Shape{rows} : thin);
    };
    const QuantizedMatMul format = {
        .bits = 8, .lowest = is_signed ? -128 : 0, .is_signed = is_signed};
    return emit(Dequantize{}, bytes, constant(graph, format.levels(wide.dtype())), spread(zeros),
                spread(scales));
  }
  return {};
}

/// Returns the 16 numbers that the codes stand for, if the table has no others.
std::optional<Tensor> numbers_of(const QuantizedMatMul& format, const Tensor& levels) {
  const Ints codes = to_ints(format.levels(DType::i64));
  std::vector<float> numbers(16);
  const auto level = [&](size_t i) { return static_cast<float>(Elements(levels).real(i)); };
  for (size_t i = 0; i < codes.size(); ++i) numbers[codes[i]] = level(i);
  for (size_t i = 0; i < codes.size(); ++i) {
    if (numbers[codes[i]] != level(i)) return std::nullopt;
  }
  return Tensor({16}, numbers);
}

Value half_product(Value a, Value halves, bool is_transposed) {
  if (const Transpose* op = halves.defined_by<Transpose>())
    return half_product(a, halves.operand(0), is_transposed != (op->perm[0] == 1));
  const bool fits = halves.dtype() == DType::bf16 && halves.size() > 0 &&
                    halves.shape()[1] % code_group == 0 && root_weight(halves);
  return fits ? emit(QuantizedMatMul{.bits = 16, .is_transposed = is_transposed}, a, halves)
              : Value();
}

Value quantized_product(Value a, Value b) {
  const Value matrix = skip<Transpose>(b), blocks = skip<Reshape>(matrix);
  const bool is_transposed = b != matrix && b.defined_by<Transpose>()->perm[0] == 1;
  if (matrix.defined_by<Cast>()) return half_product(a, matrix.operand(0), is_transposed);
  if (!blocks.defined_by<Dequantize>() || blocks.size() == 0) return {};
  const Values in = blocks.node().operands;
  const Constant* levels = in[1].defined_by<Constant>();
  const int64_t codes = in[1].shape()[1], block = blocks.shape()[1], row = matrix.shape()[1];
  if (!levels || (codes != 1 && codes != 2) || block % code_group != 0 ||
      (in[3].rank() == 2 ? row != block : row % block != 0))
    return {};
  QuantizedMatMul op = {.bits = 8 / codes, .is_transposed = is_transposed};
  const double first = Elements(levels->value).real(0);
  for (const bool is_signed : {false, true}) {
    if (!(std::abs(first) <= 256)) break;
    QuantizedMatMul even = op;
    even.is_signed = is_signed;
    even.lowest = static_cast<int64_t>(first) - (is_signed ? 1 << (op.bits - 1) : 0);
    if (identical(even.levels(a.dtype()), levels->value)) return emit(even, a, in[0], in[2], in[3]);
  }
  for (const bool starts_high : {false, true}) {
    op.starts_high = starts_high;
    if (const auto numbers = op.bits == 4 ? numbers_of(op, levels->value) : std::nullopt)
      return emit(op, a, in[0], in[2], in[3], constant(a.graph(), *numbers));
  }
  return {};
}

}  // namespace

bool find_scaled_bytes(Graph& graph, int64_t max_rows) {
  return graph.may_have<Cast>() && rewrite<MatMul>(graph, [&](const MatMul&, Value y) -> Value {
           const Value b = y.operand(1), matrix = skip<Transpose>(b);
           if (!may_be_quantized(y, max_rows)) return {};
           const Value wide = applies(matrix, Function::mul)
                                  ? in_either_order(matrix, Function::mul, scaled_bytes)
                                  : scaled_bytes(matrix, {});
           if (!wide) return {};
           // With this name it is still computed again for the backward pass, if that is asked for.
           wide.suggest_name(matrix.name());
           return matmul(y.operand(0),
                         b == matrix ? wide : transpose(wide, b.defined_by<Transpose>()->perm));
         });
}

bool fuse_dequantize(Graph& graph, int64_t max_rows) {
  return graph.may_have<Cast, Dequantize>() && rewrite<MatMul>(graph, [&](const MatMul&, Value y) {
           return may_be_quantized(y, max_rows) ? quantized_product(y.operand(0), y.operand(1))
                                                : Value();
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
