#include "cpu/simd/amx.hpp"

#include <cstdlib>

#include "cpu/onednn.hpp"
#include "cpu/simd/fetcher.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#define TAUT_AMX __attribute__((target("amx-tile,amx-bf16")))
#endif

namespace taut::cpu::simd::amx {

bool is_available() {
  // Asking oneDNN also gets the operating system's permission.
  static const bool is_there = onednn::has_isa(dnnl::cpu_isa::avx512_core_amx);
  return is_there;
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
TAUT_AMX void multiply_block(int64_t depth, Source a, Source b, Target c, bool accumulates) {
  const int64_t a_stride = 4 * a.row_stride, b_stride = 4 * b.row_stride,
                c_stride = 4 * c.row_stride;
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
  _tile_stored(0, c.data, c_stride);
  if (is_wide) _tile_stored(1, c.data + side, c_stride);
  if (is_tall) _tile_stored(2, c.row(side), c_stride);
  if (is_tall && is_wide) _tile_stored(3, c.row(side) + side, c_stride);
}

}  // namespace

TAUT_AMX void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
                       const Ahead& ahead) {
  constexpr std::array blocks = {multiply_block<false, false>, multiply_block<false, true>,
                                 multiply_block<true, false>, multiply_block<true, true>};
  Fetcher fetcher(ahead, sizes, {2 * side, 2 * side, sizes.depth});
  // oneDNN may have left another configuration.
  _tile_loadconfig(&whole_tiles);
  for (int64_t row = 0; row < sizes.rows; row += 2 * side) {
    for (int64_t at = 0; at < sizes.columns; at += 2 * side) {
      fetcher.fetch();
      blocks[2 * (row + side < sizes.rows) + (at + side < sizes.columns)](
          sizes.depth, a.from(row), b.from(0, at), c.from(row, at), accumulates);
    }
  }
  _tile_release();
}

#else

void multiply(ProductSizes, Source, Source, Target, bool, const Ahead&) { std::abort(); }

#endif

}  // namespace taut::cpu::simd::amx
