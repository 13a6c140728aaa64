#pragma once

#include "base/types.hpp"
#include "cpu/simd/tiles.hpp"

// Products of bf16 in the tile registers of Intel's AMX.

namespace taut::cpu::simd::amx {

/// A tile has this many rows, columns, and pairs along the depth.
inline constexpr int64_t side = 16;

bool is_available();

/// Does bf16::multiply for sizes that are multiples of `side`. The rows of a are contiguous.
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
              const PrefetchList& ahead);

// An f32 is exactly the sum of three bf16. Of the nine products of two such sums, three are below
// f32's precision, and the other six take less time than one in vectors.

/// The columns of a strip of a split b.
inline constexpr int64_t split_strip = 2 * side;
/// Returns how many floats of memory a column of b takes when it is split.
inline int64_t split_words(int64_t depth) { return 3 * side * ceil_div(depth, 2 * side); }

/// Whether the processor has AMX, and the product is large enough to gain from splitting.
bool pays_to_split(ProductSizes sizes);
/// Splits b into its three bf16 terms. It writes whole strips.
void split(Source b, int64_t depth, int64_t columns, float* strips);
/// Does simd::multiply with the strips that `split` wrote, whose strides are ignored. The product
/// of two infinities is NaN.
void multiply_split(ProductSizes sizes, Source a, Source strips, Target c, bool accumulates,
                    const PrefetchList& ahead);

}  // namespace taut::cpu::simd::amx
