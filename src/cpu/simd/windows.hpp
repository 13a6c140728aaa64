#pragma once

#include <cstdint>
#include <span>

// Loops for convolutions. Each works on vectors of channels.

namespace taut::cpu::simd {

/// Up to 6 by 6 runs of channels. Those outside the two masks read as zeros, and are not written.
template <class Element>
struct Patch {
  Element* data;
  int64_t row_stride, column_stride;
  unsigned rows = 63, columns = 63;
};

/// The steps of Winograd's F(4x4, 3x3), and the adjoints that give the gradient of the weights.
enum class Transform : uint8_t {
  input,            // 6 to 6
  weights,          // 3 to 6
  output,           // 6 to 4
  output_gradient,  // 4 to 6
  weight_gradient,  // 6 to 3
};
void transform(Transform kind, Patch<const float> x, Patch<float> y, int64_t channels);

/// Offsets into two tensors.
struct OffsetPair {
  int32_t a, b;
};
/// y = the sum of a[pair.a] * b[pair.b], or y += it.
void sum_products(std::span<const OffsetPair> pairs, const float* a, const float* b,
                  int64_t channels, float* y, bool accumulates);

}  // namespace taut::cpu::simd
