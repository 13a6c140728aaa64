#include "ops/determinant.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Matrix = std::vector<std::vector<double>>;

Matrix read_matrix(const In& x, int64_t index) {
  const int64_t n = x.shape().back();
  Matrix matrix(n, std::vector<double>(n));
  for (int64_t i = 0; i < n * n; ++i) matrix[i / n][i % n] = x.real(index * n * n + i);
  return matrix;
}

/// Turns the square at the left into the identity by row operations, and returns its determinant.
/// It gives up where that is zero.
double eliminate(Matrix& rows) {
  double determinant = 1;
  for (size_t k = 0; k < rows.size(); ++k) {
    size_t best = k;
    for (size_t i = k; i < rows.size(); ++i) {
      if (std::abs(rows[i][k]) > std::abs(rows[best][k])) best = i;
    }
    std::swap(rows[k], rows[best]);
    const double pivot = rows[k][k];
    if (pivot == 0) return 0;
    determinant *= best == k ? pivot : -pivot;
    for (double& entry : rows[k]) entry /= pivot;
    for (size_t i = 0; i < rows.size(); ++i) {
      const double factor = i == k ? 0 : rows[i][k];
      for (size_t j = k; j < rows[i].size(); ++j) rows[i][j] -= factor * rows[k][j];
    }
  }
  return determinant;
}

/// A determinant is linear in each row, so its slope at an entry is that with a unit row there.
double cofactor(Matrix matrix, int64_t row, int64_t column) {
  std::ranges::fill(matrix[row], 0);
  matrix[row][column] = 1;
  return eliminate(matrix);
}

}  // namespace

TensorType Determinant::infer(const TensorType& x) const {
  return {x.dtype, part_of(Cofactors().infer(x).shape, 0, x.rank() - 2)};
}

Gradients Determinant::gradient(const Backward& op) const {
  const Value dy = op.output_gradient();
  return {reshape(dy, joined(dy.shape(), {1, 1})) * emit(Cofactors{}, op.input())};
}

void Determinant::evaluate(const Evaluation& op) const {
  for (int64_t index = 0; index < op.out[0].size(); ++index) {
    Matrix matrix = read_matrix(op.in[0], index);
    op.out[0].set_real(index, eliminate(matrix));
  }
}

TensorType Cofactors::infer(const TensorType& x) const {
  require_float(x);
  require(x.rank() >= 2 && x.shape.back() == x.shape.end()[-2], "{} does not hold square matrices",
          x);
  return x;
}

void Cofactors::evaluate(const Evaluation& op) const {
  const int64_t n = op.in[0].shape().back();
  for (int64_t index = 0; index * n * n < op.in[0].size(); ++index) {
    const Matrix matrix = read_matrix(op.in[0], index);
    Matrix with_inverse = matrix;
    for (int64_t i = 0; i < n; ++i) {
      with_inverse[i].resize(2 * n);
      with_inverse[i][n + i] = 1;
    }
    const double determinant = eliminate(with_inverse);
    for (int64_t i = 0; i < n * n; ++i) {
      op.out[0].set_real(index * n * n + i, determinant != 0
                                                ? determinant * with_inverse[i % n][n + i / n]
                                                : cofactor(matrix, i / n, i % n));
    }
  }
}

}  // namespace taut
