#pragma once

#include <cstdint>

#include "cpu/simd/tiles.hpp"

// Products by AVX-512 BF16, which Highway lacks. Call them only if has_instructions_for(bf16).
//
// They read pairs: two bf16 that are neighbours along the depth, held in the bits of one float.

namespace taut::cpu::simd::bf16 {

/// Packs pairs down the columns of x. An odd last row is paired with zeros.
void pack(Matrix<const uint16_t> x, int64_t rows, int64_t columns, Target pairs);

/// Packs pairs along the rows of x, in whole vectors of 16.
void pack_rows(Matrix<const uint16_t> x, int64_t rows, int64_t columns, Target pairs);

/// Does simd::multiply on pairs, and counts the depth in pairs. It uses AMX if the processor has it
/// and the rows of a are contiguous.
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates = false,
              const PrefetchList& ahead = {});

/// Does simd::multiply after rounding a and b. Either the rows or the columns of a are contiguous.
void round_and_multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates = false,
                        const PrefetchList& ahead = {});

}  // namespace taut::cpu::simd::bf16
