#pragma once

#include <cstdint>

#include "cpu/simd/tiles.hpp"

// Products by AVX-512 BF16, which Highway lacks. Call them only if has_instructions_for(bf16).
//
// They read pairs: two bf16 that are neighbours along the depth, held in the bits of one float.

namespace taut::cpu::simd::bf16 {

/// The pairs down the columns of x. An odd last row is paired with zeros.
void pack(Matrix<const uint16_t> x, int64_t rows, int64_t columns, Target pairs);

/// The pairs along the rows of x, in whole vectors of 16.
void pack_rows(Matrix<const uint16_t> x, int64_t rows, int64_t columns, Target pairs);

/// simd::multiply on pairs, in which the depth is counted too. It uses AMX if there is that, and
/// the rows of a have no gaps.
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates = false,
              const Ahead& ahead = {});

/// simd::multiply, with a and b rounded first. Either the rows or the columns of a have no gaps.
void round_and_multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates = false,
                        const Ahead& ahead = {});

}  // namespace taut::cpu::simd::bf16
