#pragma once

// A matrix in 4 bits has one scale for each block of 32 weights along its rows. Two codes share a
// byte, the earlier in its low bits, and a code c stands for (c - 8) * scale.

#include <optional>
#include <string>

#include "taut/tensor.hpp"

namespace taut {

struct FourBits {
  /// The bytes are u8[rows, blocks, 16], and the scales f32[rows, blocks, 1, 1].
  Tensor bytes, scales;
};

/// Whether it is a matrix whose rows are whole blocks.
bool fits_four_bits(const Shape& shape);

/// `name` is for the error if a weight is not finite. Large results lie in nameless files.
FourBits to_four_bits(const Tensor& matrix, const std::string& name);
Tensor from_four_bits(const FourBits& packed);

/// Returns the two numbers for which each byte stands, as f32[256, 2].
Tensor four_bit_levels();

}  // namespace taut
