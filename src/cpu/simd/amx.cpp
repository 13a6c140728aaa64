#include "cpu/simd/amx.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "cpu/onednn.hpp"
#include "cpu/simd/prefetcher.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#define TAUT_AMX __attribute__((target("avx512f,avx512dq,amx-tile,amx-bf16")))
#endif

namespace taut::cpu::simd::amx {

bool is_available() {
  // Asking oneDNN also gets the operating system's permission.
  static const bool is_there = onednn::has_isa(dnnl::cpu_isa::avx512_core_amx);
  return is_there;
}

bool pays_to_split(ProductSizes sizes) {
  return is_available() && std::min({sizes.rows, sizes.columns, sizes.depth}) >= 128;
}

#ifdef __x86_64__
namespace {

struct alignas(64) Configuration {
  std::array<uint8_t, 16> palette = {1};
  std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows = {side, side, side, side, side, side, side, side};
};
constexpr Configuration whole_tiles;

/// Tiles 0 to 3 hold the sums, 4 and 5 are of a, and 6 and 7 of b.
template <bool is_tall, bool is_wide>
TAUT_AMX inline void start_sums(Target c, bool accumulates) {
  const int64_t c_stride = 4 * c.row_stride;
  if (accumulates) {
    _tile_loadd(0, c.data, c_stride);
    if (is_wide) _tile_loadd(1, c.data + side, c_stride);
    if (is_tall) _tile_loadd(2, c.row(side), c_stride);
    if (is_tall && is_wide) _tile_loadd(3, c.row(side) + side, c_stride);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
}

template <bool is_tall, bool is_wide>
TAUT_AMX inline void store_sums(Target c) {
  const int64_t c_stride = 4 * c.row_stride;
  _tile_stored(0, c.data, c_stride);
  if (is_wide) _tile_stored(1, c.data + side, c_stride);
  if (is_tall) _tile_stored(2, c.row(side), c_stride);
  if (is_tall && is_wide) _tile_stored(3, c.row(side) + side, c_stride);
}

template <bool is_tall, bool is_wide>
TAUT_AMX void multiply_block(int64_t depth, Source a, Source b, Target c, bool accumulates) {
  const int64_t a_stride = 4 * a.row_stride, b_stride = 4 * b.row_stride;
  start_sums<is_tall, is_wide>(c, accumulates);
  for (int64_t at = 0; at < depth; at += side) {
    _tile_loadd(4, a.data + at, a_stride);
    _tile_loadd(6, b.row(at), b_stride);
    _tile_dpbf16ps(0, 4, 6);
    if (is_wide) _tile_loadd(7, b.row(at) + side, b_stride);
    if (is_wide) _tile_dpbf16ps(1, 4, 7);
    if (is_tall) _tile_loadd(5, a.row(side) + at, a_stride);
    if (is_tall) _tile_dpbf16ps(2, 5, 6);
    if (is_tall && is_wide) _tile_dpbf16ps(3, 5, 7);
  }
  store_sums<is_tall, is_wide>(c);
}

// A split panel has 32 rows of a or columns of b. For each 32 of its depth it holds two tiles of
// each term, in which element k is paired with k + 16.
constexpr int64_t panel = 2 * side, tile_words = side * side, step_words = 6 * tile_words;

struct Bf16Terms {
  __m512 high, middle, low;
};

TAUT_AMX inline Bf16Terms terms_of(__m512 x) {
  const __m512 upper = _mm512_castsi512_ps(_mm512_set1_epi32(-0x10000));
  // An infinity or a NaN is its own low term, which meets only the other's high one.
  const __mmask16 is_finite = ~_mm512_fpclass_ps_mask(x, 0x99);
  const __m512 high = _mm512_maskz_and_ps(is_finite, x, upper), rest = x - high;
  const __m512i rounded = _mm512_add_epi32(_mm512_castps_si512(rest), _mm512_set1_epi32(0x8000));
  const __m512 middle = _mm512_maskz_and_ps(is_finite, _mm512_castsi512_ps(rounded), upper);
  return {high, middle, rest - middle};
}

/// The lower bits of a term are 0, provided that denormal numbers are flushed.
TAUT_AMX inline void store_pairs(__m512 first, __m512 second, float* pairs) {
  const __m512i lower = _mm512_maskz_srli_epi32(0xFFFF, _mm512_castps_si512(first), 16);
  _mm512_storeu_ps(pairs, _mm512_or_ps(_mm512_castsi512_ps(lower), second));
}

/// x is one step of a panel: at most 32 by 32.
template <bool is_left>
TAUT_AMX void split_step(Source x, int64_t rows, int64_t columns, float* step) {
  alignas(64) std::array<float, panel * panel> copy;
  if (rows < panel || columns < panel || x.column_stride != 1) {
    if (rows < panel || columns < panel) copy.fill(0);
    pack(x, rows, columns, {copy.data(), panel});
    x = {copy.data(), panel};
  }
  for (int64_t i = 0; i < panel; ++i, step += side) {
    const float* const from = is_left ? x.row(i) : x.row(i % side) + i / side * side;
    const Bf16Terms first = terms_of(_mm512_loadu_ps(from)),
                    second = terms_of(_mm512_loadu_ps(from + side * (is_left ? 1 : x.row_stride)));
    store_pairs(first.high, second.high, step);
    store_pairs(first.middle, second.middle, step + 2 * tile_words);
    store_pairs(first.low, second.low, step + 4 * tile_words);
  }
}

TAUT_AMX inline void load_left(const float* step, int term) {
  _tile_loadd(4, step + 2 * term * tile_words, 64);
  _tile_loadd(5, step + (2 * term + 1) * tile_words, 64);
}

TAUT_AMX inline void load_right(const float* step, int term) {
  _tile_loadd(6, step + 2 * term * tile_words, 64);
  _tile_loadd(7, step + (2 * term + 1) * tile_words, 64);
}

TAUT_AMX inline void add_products() {
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(1, 4, 7);
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

TAUT_AMX __attribute__((noinline)) void multiply_panels(int64_t steps, const float* a,
                                                        const float* b, Target c, bool accumulates,
                                                        Prefetcher& prefetcher) {
  // The tile intrinsics do not tell the compiler that they touch memory.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  start_sums<true, true>(c, accumulates);
  for (; steps > 0; --steps, a += step_words, b += step_words) {
    prefetcher.fetch();
    load_left(a, 2), load_right(b, 0), add_products();
    load_left(a, 1), add_products();
    load_left(a, 0), add_products();
    load_right(b, 2), add_products();
    load_right(b, 1), add_products();
    load_left(a, 1), add_products();
  }
  store_sums<true, true>(c);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// This limit keeps a panel of a in the first-level cache.
constexpr int64_t most_depth = 256;

/// Multiplies one panel of a. `b` has the panel for a column where a matrix would have that row.
TAUT_AMX void multiply_band(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
                            Prefetcher& prefetcher) {
  alignas(64) std::array<float, most_depth / panel * step_words> left;
  const int64_t rows = sizes.rows, steps = ceil_div(sizes.depth, panel);
  for (int64_t i = 0; i < steps; ++i)
    split_step<true>(a.from(0, i * panel), rows, std::min(panel, sizes.depth - i * panel),
                     &left[i * step_words]);
  for (int64_t at = 0; at < sizes.columns; at += panel) {
    const int64_t columns = std::min(panel, sizes.columns - at);
    if (rows == panel && columns == panel) {
      multiply_panels(steps, left.data(), b.row(at), c.from(0, at), accumulates, prefetcher);
      continue;
    }
    alignas(64) std::array<float, panel* panel> corner = {};
    const Target sums = {corner.data(), panel};
    if (accumulates) pack(c.from(0, at), rows, columns, sums);
    multiply_panels(steps, left.data(), b.row(at), sums, true, prefetcher);
    pack(sums, rows, columns, c.from(0, at));
  }
}

}  // namespace

void split(Source b, int64_t depth, int64_t columns, float* strips) {
  for (int64_t first = 0; first < depth; first += panel, strips += step_words) {
    for (int64_t at = 0; at < columns; at += panel)
      split_step<false>(b.from(first, at), std::min(panel, depth - first),
                        std::min(panel, columns - at), strips + at * split_words(depth));
  }
}

TAUT_AMX void multiply_split(ProductSizes sizes, Source a, Source strips, Target c,
                             bool accumulates, const PrefetchList& ahead) {
  const int64_t words = split_words(sizes.depth);
  Prefetcher prefetcher(ahead, sizes, {panel, panel, panel});
  _tile_loadconfig(&whole_tiles);
  for (int64_t first = 0; first < sizes.depth; first += most_depth, accumulates = true) {
    for (int64_t row = 0; row < sizes.rows; row += panel) {
      multiply_band({std::min(panel, sizes.rows - row), sizes.columns,
                     std::min(most_depth, sizes.depth - first)},
                    a.from(row, first), {strips.data + first / panel * step_words, words},
                    c.from(row), accumulates, prefetcher);
    }
  }
  _tile_release();
}

TAUT_AMX void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
                       const PrefetchList& ahead) {
  constexpr std::array blocks = {multiply_block<false, false>, multiply_block<false, true>,
                                 multiply_block<true, false>, multiply_block<true, true>};
  Prefetcher prefetcher(ahead, sizes, {2 * side, 2 * side, sizes.depth});
  // oneDNN may have left another configuration.
  _tile_loadconfig(&whole_tiles);
  for (int64_t row = 0; row < sizes.rows; row += 2 * side) {
    for (int64_t at = 0; at < sizes.columns; at += 2 * side) {
      prefetcher.fetch();
      blocks[2 * (row + side < sizes.rows) + (at + side < sizes.columns)](
          sizes.depth, a.from(row), b.from(0, at), c.from(row, at), accumulates);
    }
  }
  _tile_release();
}

#else

void split(Source, int64_t, int64_t, float*) { std::abort(); }
void multiply_split(ProductSizes, Source, Source, Target, bool, const PrefetchList&) {
  std::abort();
}
void multiply(ProductSizes, Source, Source, Target, bool, const PrefetchList&) { std::abort(); }

#endif

}  // namespace taut::cpu::simd::amx
