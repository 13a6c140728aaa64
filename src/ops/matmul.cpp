#include "ops/matmul.hpp"

#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

Shape without_last(const Shape& shape, int count) { return {shape.begin(), shape.end() - count}; }

void require_inner_match(int64_t columns, int64_t rows) {
  require(columns == rows, "the columns of A must match the rows of B, but {} != {}", columns,
          rows);
}

/// a b, as the gradient of `operand`. If that is a transposed tensor, (b' a')' is computed instead:
/// the transposes then cancel, and a weight's gradient comes out in the weight's own layout.
Value product_shaped_like(Value operand, Value a, Value b) {
  const Transpose* view = operand.defined_by<Transpose>();
  if (!view || view->perm[operand.rank() - 2] != operand.rank() - 1) return emit(MatMul{}, a, b);
  return transpose_matrices(emit(MatMul{}, transpose_matrices(b), transpose_matrices(a)));
}

}  // namespace

TensorType MatMul::infer(const TensorType& a, const TensorType& b) const {
  require_same_dtype(a, b);
  require(a.rank() >= 2 && b.rank() >= 2 && without_last(a.shape, 2) == without_last(b.shape, 2),
          "{} and {} are not two equal stacks of matrices", a, b);
  require_inner_match(a.shape.back(), b.shape[b.rank() - 2]);
  return {a.dtype, joined(without_last(a.shape, 1), {b.shape.back()})};
}

Gradients MatMul::gradient(const Backward& op) const {
  const Value a = op.input(0), b = op.input(1), dy = op.output_gradient();
  return {op.needs(0) ? product_shaped_like(a, dy, transpose_matrices(b)) : Value(),
          op.needs(1) ? product_shaped_like(b, transpose_matrices(a), dy) : Value()};
}

void MatMul::evaluate(const Evaluation& op) const {
  const In &a = op.in[0], &b = op.in[1];
  const Out& y = op.out[0];
  const int64_t m = y.shape().end()[-2], n = y.shape().back(), k = a.shape().back();
  for (int64_t i = 0, size = y.size(); i < size; ++i) {
    const int64_t row = i / n * k, column = i / (m * n) * k * n + i % n;
    if (is_float(y.dtype())) {
      double total = 0;
      for (int64_t j = 0; j < k; ++j) total += a.real(row + j) * b.real(column + j * n);
      y.set_real(i, total);
    } else {
      uint64_t total = 0;
      for (int64_t j = 0; j < k; ++j) {
        total += static_cast<uint64_t>(a.integer(row + j)) * b.integer(column + j * n);
      }
      y.set_integer(i, static_cast<int64_t>(total));
    }
  }
}

Value matmul(Value a, Value b) {
  require(a.rank() >= 1 && b.rank() >= 1, "a scalar cannot be part of a matrix product");
  if (b.rank() == 1) {
    return reshape(matmul(a, reshape(b, {b.size(), 1})), without_last(a.shape(), 1));
  }
  const int64_t k = a.shape().back(), n = b.shape().back();
  require_inner_match(k, b.shape()[b.rank() - 2]);

  // One tall product is faster than many, and sums the gradient of b as it goes.
  if (b.rank() == 2) {
    const Shape rows = without_last(a.shape(), 1);
    return reshape(emit(MatMul{}, reshape(a, {element_count(rows), k}), b), joined(rows, {n}));
  }
  if (a.rank() == 1) {
    return reshape(matmul(reshape(a, {1, k}), b), joined(without_last(b.shape(), 2), {n}));
  }
  const Shape batch = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
  const Value left = broadcast_to(a, joined(batch, {a.shape()[a.rank() - 2], k}));
  return emit(MatMul{}, left, broadcast_to(b, joined(batch, {k, n})));
}

}  // namespace taut
