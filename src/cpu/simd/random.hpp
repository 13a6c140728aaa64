#pragma once

#include <cstdint>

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
/// y = number >= threshold ? gain : 0
void draw_gains(Draws draws, float threshold, float gain, float* y);

}  // namespace taut::cpu::simd
