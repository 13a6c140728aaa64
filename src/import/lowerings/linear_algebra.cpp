// Matrix products and determinants.

#include "import/einsum.hpp"
#include "import/lowerings/common.hpp"
#include "ops/checks.hpp"
#include "ops/determinant.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

Values lower_matmul(const OnnxNode& node) { return {matmul(node.input(0), node.input(1))}; }

/// Y = alpha * A B + beta * C, with A and B optionally transposed.
Values lower_gemm(const OnnxNode& node) {
  Value a = node.input(0, node.opset() < 29 ? Expected{.rank = 2} : Expected{.least_rank = 1});
  Value b = node.input(1, {.rank = 2});
  const bool transposes_b = node.attribute("transB", false);
  if (node.attribute("transA", false) && a.rank() > 1) a = transpose_matrices(a);
  if (transposes_b) b = transpose_matrices(b);

  const int64_t columns = a.shape().back(), depth = b.shape()[0];
  require(columns == depth || columns != b.shape()[1],
          "the columns of A must match the rows of B, but {} != {}\n"
          "hint: the shapes would fit with transB={:d}.",
          columns, depth, !transposes_b);

  const double alpha = node.attribute("alpha", 1.0f), beta = node.attribute("beta", 1.0f);
  // A factor would be truncated with integers.
  const auto term = [&](Value x) {
    return alpha == 1 && (beta == 1 || beta == 0) ? x : as_real(x);
  };
  Value y = alpha * matmul(term(a), term(b));
  if (const Value c = node.optional_input(2); c && beta != 0)
    y = y + broadcast_to(beta * term(c), y.shape());
  return {cast(y, a.dtype())};
}

Values lower_einsum(const OnnxNode& node) {
  return {einsum(node.attribute<std::string>("equation"), node.inputs())};
}

/// y[m, s] = x[m] w[groups[m, s]] + bias[groups[m, s]]
Values lower_grouped_matmul(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 2}), bias = node.optional_input(3);
  Value w = node.input(1, {.rank = 3});
  if (node.attribute("transB", false)) w = transpose_matrices(w);
  const int64_t rows = x.shape()[0], count = w.shape()[0];
  const Value groups = check_range(node.input(2, {.rank = 2}), count - 1, "group");
  require(groups.shape()[0] == rows, "there are groups for {} rows, not {}", groups.shape()[0],
          rows);

  // Shapes are static, so either each choice gets a copy of its matrix, or each row meets them all.
  Value y;
  if (groups.size() <= count) {
    y = pick(matmul(unsqueeze(unsqueeze(x, 1), 1), gather(w, groups, 0)), 2, 0);
  } else {
    const Value places = groups * real(rows) + unsqueeze(iota(node.graph(), rows), 1);
    y = gather(flatten(matmul(x, w), 2), places, 0);
  }
  if (!bias) return {y};
  require_type(bias.type(), {x.dtype(), {count, w.shape()[2]}}, "the bias");
  return {y + gather(bias, groups, 0)};
}

Value determinant(Value x) { return emit(Determinant{}, x); }

constexpr Lowering rows[] = {
    {.op = "Det", .since_opset = 11, .lower = apply<determinant>},
    {.op = "Einsum", .since_opset = 12, .lower = lower_einsum, .in_f32 = true},
    {.op = "Gemm", .since_opset = 7, .lower = lower_gemm, .in_f32 = true},
    {.op = "GroupedMatMul", .since_opset = 29, .lower = lower_grouped_matmul, .in_f32 = true},
    {.op = "MatMul", .since_opset = 1, .lower = lower_matmul},
};

}  // namespace

constinit const Lowerings linear_algebra_ops = rows;

}  // namespace taut
