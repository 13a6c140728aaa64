#pragma once

#include "cpu/simd/tiles.hpp"

// Products of bf16 in the tile registers of Intel's AMX.

namespace taut::cpu::simd::amx {

/// The rows, the columns and the pairs of a tile.
inline constexpr int64_t side = 16;

bool is_available();

/// bf16::multiply for sizes that are multiples of `side`. The rows of a have no gaps.
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
              const Ahead& ahead);

}  // namespace taut::cpu::simd::amx
