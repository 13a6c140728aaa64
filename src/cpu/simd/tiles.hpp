#pragma once

#include <cstdint>

// Loops for kernels that keep tiles of a large intermediate result in the cache.

namespace taut::cpu::simd {

template <class Element>
struct Matrix {
  Element* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Element* row(int64_t index) const { return data + index * row_stride; }
  Matrix from(int64_t first_row, int64_t first_column = 0) const {
    return {row(first_row) + first_column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator Matrix<const float>() const { return {data, row_stride, column_stride}; }
};
using Source = Matrix<const float>;
using Target = Matrix<float>;

struct ProductSizes {
  int64_t rows, columns, depth;
};

/// c = a b, or c += a b. Unlike oneDNN it packs nothing, which for a tile would take as long as the
/// product. The rows of b and c have no gaps, and the depth is not 0.
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates = false);

/// y = x * factor. The rows of y have no gaps.
void pack(Source x, int64_t rows, int64_t columns, Target y, float factor = 1);

/// One step of a softmax down the columns of a tile, which has no gaps. It raises `largest` to the
/// tile's largest, turns x into exp(x - largest), and keeps `sums` as that of all tiles so far.
void exponentiate_columns(float* x, int64_t rows, int64_t columns, float* largest, float* sums);

/// x *= factors, by column. A factor of 0 gives 0, whatever x is.
void scale_columns(float* x, int64_t rows, int64_t columns, const float* factors);

/// x += bias, where -inf wins over NaN and inf.
void add_bias(float* x, const float* bias, int64_t count);

int64_t count_leading_zeros(const float* x, int64_t count);
/// The elements at the end that are at most `bound`.
int64_t count_trailing_below(const float* x, int64_t count, float bound);

}  // namespace taut::cpu::simd
