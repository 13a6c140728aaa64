#pragma once

#include <array>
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

/// `rows` runs of `bytes`, which start `stride` bytes apart.
struct Rows {
  const void* data = nullptr;
  int64_t rows = 0, bytes = 0, stride = 0;

  /// Returns one of `count` near-equal shares of the runs.
  Rows part(int64_t index, int64_t count) const {
    const int64_t first = rows * index / count;
    return {static_cast<const char*>(data) + first * stride, rows * (index + 1) / count - first,
            bytes, stride};
  }
};
inline Rows rows_of(const float* data, int64_t rows, int64_t columns, int64_t stride) {
  return {data, rows, 4 * columns, 4 * stride};
}

/// Memory that a product fetches into the second-level cache bit by bit, for whatever comes next.
using PrefetchList = std::array<Rows, 2>;

/// c = a b, or c += a b. It packs nothing, which for a tile would take as long as the product. The
/// rows of b and c have no gaps, and the depth is not 0.
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates = false,
              const PrefetchList& ahead = {});

using Multiply = decltype(&multiply);

/// Returns how many columns of b `multiply` takes at once.
int64_t strip_columns();

/// y = x * factor. The rows of y have no gaps.
void pack(Source x, int64_t rows, int64_t columns, Target y, float factor = 1);

/// The rows of y have no gaps.
void fill_rows(Target y, int64_t rows, int64_t columns, float value);

/// Takes one step of an online softmax down the columns of a contiguous tile. It raises `largest`
/// to the tile's maxima, turns x into exp(x - largest), and updates the running `sums`.
void exponentiate_columns(float* x, int64_t rows, int64_t columns, float* largest, float* sums);

/// x *= weights exp(shifts - largest), by column. A factor of 0 gives 0, whatever x is.
void rescale_columns(float* x, int64_t rows, int64_t columns, const float* weights,
                     const float* shifts, const float* largest);

/// x += bias, where -inf wins over NaN and inf.
void add_bias(float* x, const float* bias, int64_t count);
/// Does the same, but only where `mask` is not at most `bound`.
void add_bias_above(float* x, const float* bias, int64_t count, const float* mask, float bound);

int64_t count_leading_zeros(const float* x, int64_t count);
/// Counts the elements at the end that are at most `bound`.
int64_t count_trailing_below(const float* x, int64_t count, float bound);

}  // namespace taut::cpu::simd
