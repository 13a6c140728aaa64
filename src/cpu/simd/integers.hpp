#pragma once

#include <cstdint>

#include "cpu/simd/tiles.hpp"

// Exact products of small integers. Two neighbours along the depth are packed into a pair of i16,
// and one instruction multiplies and adds a vector of such pairs.

namespace taut::cpu::simd {

/// The columns of a packed strip.
inline constexpr int64_t integer_strip = 16;

/// Converts `count` floats that hold small integers.
void pack_integers(const float* x, int64_t count, int16_t* y);

/// A matrix of 8-bit integers whose rows have no gaps, and a zero point for each column.
struct ByteMatrix {
  const uint8_t* bytes;
  const float* zeros;
  int64_t row_stride;
  bool is_signed;
};

/// Packs `columns` of them from `first` on, less their zero points, as [pairs, integer_strip, 2].
/// What the matrix lacks for that is arbitrary, so a must be 0 past an odd depth.
void pack_integer_strip(ByteMatrix b, int64_t depth, int64_t first, int64_t columns,
                        int16_t* strip);

/// c = a strip, for at most `integer_strip` columns. The depth counts pairs, and a has no gaps.
void multiply_integers(ProductSizes sizes, const int16_t* a, const int16_t* strip, Target c);

}  // namespace taut::cpu::simd
