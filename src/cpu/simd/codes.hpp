#pragma once

#include <cstdint>

#include "cpu/simd/tiles.hpp"

// Loops that read a block-quantised matrix as it lies. See QuantizedMatMul.

namespace taut::cpu::simd {

/// Blocks, and every range of columns below, start and end at multiples of this.
inline constexpr int64_t code_group = 8;

struct Codes {
  int64_t bits, block, blocks_per_row;
  float lowest;
  /// It is 0 if all blocks have one zero point.
  int64_t zero_stride;
  bool is_signed = false, starts_high = false, has_numbers = false;
  /// If the scales go by column, so many rows share each row of them. Otherwise it is 0.
  int64_t rows_in_group = 0;
  const uint8_t* bytes = nullptr;
  const float *zeros = nullptr, *scales = nullptr, *numbers = nullptr;

  bool can_multiply() const { return rows_in_group == 0 && !starts_high && !has_numbers; }
};

/// Some rows and columns of the quantised matrix.
struct CodeTile {
  int64_t row, column, rows, columns;
};

/// Writes the tile's weights. The rows of y have no gaps.
void widen_codes(const Codes& w, CodeTile tile, Target y);

/// Sets y[i] to the product of x and the tile's row i, or adds that to it. The codes must
/// say that they `can_multiply`.
void multiply_codes(const Codes& w, CodeTile tile, const float* x, float* y, bool accumulates);

}  // namespace taut::cpu::simd
