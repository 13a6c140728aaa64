#pragma once

#include "cpu/simd/simd.hpp"
#include "cpu/simd/tiles.hpp"

// Vector loops for the numbers that Draw gives with a key, `count` of them from the index `first`
// on.

namespace taut::cpu::simd {

struct Draws {
  uint64_t key;
  int64_t first, count;
};

void draw_numbers(Draws draws, float* y);
/// y = number >= threshold
void draw_flags(Draws draws, float threshold, bool* y);

/// A row of `draw_tile` needs room for this many more numbers.
inline constexpr int64_t draw_slack = 2 * max_lanes + 4;
/// Draws `columns` numbers from each of `firsts` on, and starts them at element first % 4 of a row
/// of y. Short rows take much less time together than one by one.
void draw_tile(uint64_t key, std::span<const int64_t> firsts, int64_t columns, Target y);
/// Applies dropout to the rows of x, given what `draw_tile` has made of the same `firsts`.
void drop_tile(Source numbers, std::span<const int64_t> firsts, int64_t columns, float threshold,
               float gain, Target x);

}  // namespace taut::cpu::simd
