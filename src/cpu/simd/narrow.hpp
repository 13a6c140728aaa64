#pragma once

#include <cstdint>

#include "base/types.hpp"

// The formats of ops/narrow_map.hpp, for a run of one row that starts a block. The f32 side must
// have room for whole vectors. `scales` is unused for bf16.

namespace taut::cpu::simd {

void decode(DType narrow, const void* codes, const float* scales, int64_t count, float* x);
/// `key` is that of the first element.
void encode(DType narrow, const float* x, int64_t count, uint32_t key, void* codes, float* scales);

}  // namespace taut::cpu::simd
