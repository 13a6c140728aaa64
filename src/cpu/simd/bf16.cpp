#include "cpu/simd/bf16.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cpu/simd/amx.hpp"
#include "cpu/simd/prefetcher.hpp"
#include "cpu/simd/simd.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#define TAUT_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))
#define TAUT_BF16_INLINE inline TAUT_BF16 __attribute__((always_inline))

// NOLINTBEGIN(portability-simd-intrinsics, modernize-avoid-c-arrays)
namespace taut::cpu::simd::bf16 {
namespace {

constexpr int64_t lanes = 16, strip = 4 * lanes;
/// The depth is counted in pairs.
constexpr int64_t most_depth = 128;

__mmask16 first_lanes(int64_t count) { return (1U << std::clamp<int64_t>(count, 0, lanes)) - 1; }

/// `last` says which lanes of the last vector there are.
template <int rows, int vectors>
TAUT_BF16_INLINE void multiply_block(int64_t depth, Source a, Source b, Target c, bool accumulates,
                                     __mmask16 last, Prefetcher& prefetcher) {
  prefetcher.fetch();
  __m512 sums[rows * vectors];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    sums[i] = _mm512_setzero_ps();
    __builtin_prefetch(c.row(i / vectors) + i % vectors * lanes, 1);
  }
  for (; depth > 0; --depth, a.data += a.column_stride, b.data += b.row_stride) {
    __m512 y[vectors];
#pragma GCC unroll 4
    for (int i = 0; i < vectors; ++i)
      y[i] = _mm512_maskz_loadu_ps(i + 1 < vectors ? 0xFFFF : last, b.data + i * lanes);
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; ++i) {
      sums[i] =
          _mm512_dpbf16_ps(sums[i], reinterpret_cast<__m512bh>(_mm512_set1_ps(*a.row(i / vectors))),
                           reinterpret_cast<__m512bh>(y[i % vectors]));
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    float* const to = c.row(i / vectors) + i % vectors * lanes;
    const __mmask16 mask = i % vectors + 1 < vectors ? 0xFFFF : last;
    _mm512_mask_storeu_ps(to, mask,
                          accumulates ? sums[i] + _mm512_maskz_loadu_ps(mask, to) : sums[i]);
  }
}

template <int vectors>
TAUT_BF16 void multiply_strip(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
                              Prefetcher& prefetcher) {
  const auto [rows, columns, depth] = sizes;
  const __mmask16 last = first_lanes(columns - (vectors - 1) * lanes);
  int64_t row = 0;
  for (; row + 6 <= rows && row + 8 != rows; row += 6)
    multiply_block<6, vectors>(depth, a.from(row), b, c.from(row), accumulates, last, prefetcher);
  for (; row + 4 <= rows; row += 4)
    multiply_block<4, vectors>(depth, a.from(row), b, c.from(row), accumulates, last, prefetcher);
  for (; row < rows; ++row)
    multiply_block<1, vectors>(depth, a.from(row), b, c.from(row), accumulates, last, prefetcher);
}

/// 32 numbers as bf16: some from each address, and zeros after them.
TAUT_BF16_INLINE __m512i load(const float* x, int64_t count, const float* more,
                              int64_t more_count) {
  return reinterpret_cast<__m512i>(
      _mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(first_lanes(more_count), more),
                          _mm512_maskz_loadu_ps(first_lanes(count), x)));
}

TAUT_BF16_INLINE __m512i load(const uint16_t* x, int64_t count, const uint16_t* more,
                              int64_t more_count) {
  const __m256i high = _mm256_maskz_loadu_epi16(first_lanes(more_count), more);
  return _mm512_mask_broadcast_i64x4(_mm512_maskz_loadu_epi16(first_lanes(count), x), 0xF0, high);
}

/// Pairs each row of x, which has no gaps, with the next.
template <class Element>
TAUT_BF16 void pair_rows(Matrix<const Element> x, int64_t rows, int64_t columns, Target pairs) {
  const __m512i order = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24,
                                         8, 23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t at = 0; at < columns; at += lanes) {
      const int64_t left = columns - at;
      const __m512i both =
          load(x.row(row) + at, left, x.row(row + 1) + at, row + 1 < rows ? left : 0);
      _mm512_mask_storeu_epi32(pairs.row(row / 2) + at, first_lanes(left),
                               _mm512_permutexvar_epi16(order, both));
    }
  }
}

/// Pairs the neighbours in each row of x, which has no gaps. It writes whole vectors.
template <class Element>
TAUT_BF16 void pair_neighbours(Matrix<const Element> x, int64_t rows, int64_t columns,
                               Target pairs) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = 0; at < columns; at += 2 * lanes) {
      const Element* const from = x.row(row) + at;
      _mm512_storeu_si512(pairs.row(row) + at / 2,
                          load(from, columns - at, from + lanes, columns - at - lanes));
    }
  }
}

/// Pairs the neighbours in each row of x, whose rows or columns have no gaps. Zeros fill the last
/// vector.
template <class Element>
void pair_along_rows(Matrix<const Element> x, int64_t rows, int64_t columns, Target pairs) {
  if (x.column_stride == 1) return pair_neighbours(x, rows, columns, pairs);
  constexpr int64_t band = 384;
  alignas(64) std::array<float, lanes*(band + lanes)> buffer;
  const Target turned = {buffer.data(), band + lanes};
  for (int64_t column = 0; column < columns; column += 2 * lanes) {
    const int64_t depth = std::min(2 * lanes, columns - column);
    std::fill(turned.row(ceil_div(depth, 2)), turned.row(lanes), 0.0F);
    for (int64_t row = 0; row < rows; row += band) {
      const int64_t count = std::min(band, rows - row);
      pair_rows(x.from(row, column).transposed(), depth, count, turned);
      simd::transpose(turned.data, turned.row_stride, pairs.from(row, column / 2).data,
                      pairs.row_stride, count, lanes);
    }
  }
}

void multiply_vectors(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
                      const PrefetchList& ahead = {}) {
  constexpr std::array strips = {multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
                                 multiply_strip<4>};
  Prefetcher prefetcher(ahead, sizes, {6, strip, most_depth});
  for (int64_t first = 0; first < sizes.depth; first += most_depth, accumulates = true) {
    for (int64_t at = 0; at < sizes.columns; at += strip) {
      const int64_t columns = std::min(strip, sizes.columns - at);
      strips[(columns - 1) / lanes](
          {sizes.rows, columns, std::min(most_depth, sizes.depth - first)}, a.from(0, first),
          b.from(first, at), c.from(0, at), accumulates, prefetcher);
    }
  }
}

}  // namespace

void pack(Matrix<const uint16_t> x, int64_t rows, int64_t columns, Target pairs) {
  if (x.column_stride == 1 || columns == 1) return pair_rows(x, rows, columns, pairs);
  alignas(64) std::array<float, lanes * most_depth> turned;
  for (int64_t column = 0; column < columns; column += lanes) {
    for (int64_t row = 0; row < rows; row += 2 * most_depth) {
      const int64_t count = std::min(lanes, columns - column),
                    depth = std::min(2 * most_depth, rows - row);
      pair_neighbours(x.from(row, column).transposed(), count, depth, {turned.data(), most_depth});
      simd::transpose(turned.data(), most_depth, pairs.from(row / 2, column).data, pairs.row_stride,
                      ceil_div(depth, 2), count);
    }
  }
}

void pack_rows(Matrix<const uint16_t> x, int64_t rows, int64_t columns, Target pairs) {
  pair_along_rows(x, rows, columns, pairs);
}

void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
              const PrefetchList& ahead) {
  const auto whole = [](int64_t size) { return size - size % amx::side; };
  const auto [rows, columns, depth] =
      ProductSizes{whole(sizes.rows), whole(sizes.columns), whole(sizes.depth)};
  if (!amx::is_available() || a.column_stride != 1 || rows * columns * depth == 0)
    return multiply_vectors(sizes, a, b, c, accumulates, ahead);
  amx::multiply({rows, columns, depth}, a, b, c, accumulates, ahead);
  multiply_vectors({rows, columns, sizes.depth - depth}, a.from(0, depth), b.from(depth), c, true);
  multiply_vectors({rows, sizes.columns - columns, sizes.depth}, a, b.from(0, columns),
                   c.from(0, columns), accumulates);
  multiply_vectors({sizes.rows - rows, sizes.columns, sizes.depth}, a.from(rows), b, c.from(rows),
                   accumulates);
}

void round_and_multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
                        const PrefetchList& ahead) {
  constexpr int64_t band = 96, depth_step = 2 * most_depth;
  alignas(64) std::array<float, band * most_depth> a_pairs;
  alignas(64) std::array<float, most_depth * strip> b_pairs;
  const int64_t steps = ceil_div(sizes.depth, depth_step) * ceil_div(sizes.rows, band) *
                        ceil_div(sizes.columns, strip);
  int64_t step = 0;
  for (int64_t first = 0; first < sizes.depth; first += depth_step, accumulates = true) {
    const int64_t depth = std::min(depth_step, sizes.depth - first);
    // Tiles are so much faster than vectors that it pays to fill the last one with zeros.
    const int64_t pairs = round_up(ceil_div(depth, 2), amx::is_available() ? amx::side : 1);
    const Target right = {b_pairs.data(), strip};
    std::fill(right.row(ceil_div(depth, 2)), right.row(pairs), 0.0F);
    for (int64_t row = 0; row < sizes.rows; row += band) {
      const int64_t rows = std::min(band, sizes.rows - row);
      const bool is_turned = a.column_stride != 1 && !amx::is_available();
      const Target left = {a_pairs.data(), is_turned ? band : round_up(pairs, lanes)};
      is_turned ? pair_rows(a.from(row, first).transposed(), depth, rows, left)
                : pair_along_rows(a.from(row, first), rows, depth, left);
      for (int64_t at = 0; at < sizes.columns; at += strip) {
        const int64_t columns = std::min(strip, sizes.columns - at);
        if (row == 0 || sizes.columns > strip) pair_rows(b.from(first, at), depth, columns, right);
        bf16::multiply({rows, columns, pairs}, is_turned ? left.transposed() : left, right,
                       c.from(row, at), accumulates,
                       {ahead[0].part(step, steps), ahead[1].part(step, steps)});
        ++step;
      }
    }
  }
}

}  // namespace taut::cpu::simd::bf16
// NOLINTEND(portability-simd-intrinsics, modernize-avoid-c-arrays)

#else

namespace taut::cpu::simd::bf16 {

void pack(Matrix<const uint16_t>, int64_t, int64_t, Target) { std::abort(); }
void pack_rows(Matrix<const uint16_t>, int64_t, int64_t, Target) { std::abort(); }
void multiply(ProductSizes, Source, Source, Target, bool, const PrefetchList&) { std::abort(); }
void round_and_multiply(ProductSizes, Source, Source, Target, bool, const PrefetchList&) {
  std::abort();
}

}  // namespace taut::cpu::simd::bf16

#endif
