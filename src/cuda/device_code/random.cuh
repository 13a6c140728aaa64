#pragma once

// Philox with ten rounds, which gives the numbers of ops/random.hpp.

#include "types.cuh"

inline i64 mix_key(u64 key, u64 number) {
  constexpr u64 factor = 0xD2B74407B1CE6E93;
  u64 other = 0;
  for (int round = 0; round < 10; ++round, key += 0x9E3779B97F4A7C15) {
    const u64 high = __umul64hi(factor, number);
    const u64 low = factor * number;
    number = high ^ key ^ other;
    other = low;
  }
  return number;
}

/// The numbers of one key. They come in blocks of four, and the last block is remembered.
struct Draws {
  u64 key;
  i64 block = -1;
  u32 a = 0, b = 0, c = 0, d = 0;

  f32 operator[](i64 index) {
    if (index >> 2 != block) draw(index >> 2);
    const u32 bits = index & 2 ? (index & 1 ? d : c) : (index & 1 ? b : a);
    return f32(bits >> 8) * 0x1p-24F;
  }

  void draw(i64 number) {
    constexpr u32 first = 0xD2511F53, second = 0xCD9E8D57;
    block = number;
    a = u32(number), b = u32(number >> 32), c = d = 0;
    u32 low_key = u32(key), high_key = u32(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
      const u64 left = u64(first) * a, right = u64(second) * c;
      a = u32(right >> 32) ^ b ^ low_key, b = u32(right);
      c = u32(left >> 32) ^ d ^ high_key, d = u32(left);
    }
  }
};
