#pragma once

#include <cstdint>

#include "ir/graph.hpp"

// Tensors of f32 that are stored in fewer bits, as optimizer state may be. Such a tensor counts as
// a matrix, with a row for each entry of its first axis. Its element type tells its format:
//
//   bf16   the upper half of each f32
//   i8     x = scale * sign(code) * (code / 127)^2
//   u8     x = scale * (code / 255)^4, which suits squares; only 0 gets the code 0
//
// Each row of 8-bit codes is cut into blocks, and a block's scale is its largest magnitude.
// Rounding is stochastic and has no bias, so a running average follows changes that are far below
// one code.

namespace taut {

inline constexpr int64_t narrow_block = 256;

inline bool has_scales(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }
inline bool is_narrow(DType dtype) { return dtype == DType::bf16 || has_scales(dtype); }
/// Returns the length of the matrix's rows. A vector is one row.
int64_t row_length(const Shape& shape);
TensorType scales_type(const Shape& shape);

/// The random bits for rounding an element are scramble(key + its index).
inline constexpr uint32_t scramble_factors[] = {0x85EBCA6B, 0xC2B2AE35};
constexpr uint32_t scramble(uint32_t x) {
  x = (x ^ (x >> 16)) * scramble_factors[0];
  x = (x ^ (x >> 13)) * scramble_factors[1];
  return x ^ (x >> 16);
}

/// Keys the rounding of a tensor, which may be a part of a larger one.
struct RoundingKey {
  /// The key plus the index of the first element.
  uint32_t start = 0;
  /// The difference between the indices of two rows.
  int64_t pitch = 0;

  uint32_t at(int64_t row, int64_t column) const {
    return start + static_cast<uint32_t>(row * pitch + column);
  }
};

struct NarrowTensor {
  /// Only 8-bit codes have scales.
  Tensor codes, scales;
};
Tensor decode(const NarrowTensor& x);
NarrowTensor encode(const Tensor& x, DType dtype, RoundingKey key);

/// A Map or a MapSum that reads its narrow operands as f32, without a wide copy of any.
///
///   operands  the body's, and the scales of those that have some; then, for a Map, an f64 count
///             that keys the rounding, and a bool without which narrow results keep their old bits
///   results   the body's, each in the format of the operand that it replaces, and their scales
struct NarrowMap {
  static constexpr std::string_view name = "narrow_map";
  Region body;
  /// For each result of the body, the operand that it replaces. A MapSum has none.
  Ints replaces;
  /// The index of the first element in the whole tensor, and the length of that tensor's rows.
  int64_t first = 0, pitch = 0;

  Fields fields() {
    return {{"replaces", &replaces}, {"first", &first}, {"pitch", &pitch}, {"body", &body}};
  }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;

  /// Says where a narrow operand, the result that replaces it and their scales are, or holds -1.
  struct Places {
    int64_t operand, scales = -1, result = -1, result_scales = -1;
  };
  std::vector<Places> places(const Types& operands) const;
  RoundingKey key(double count, int64_t result) const;
};

}  // namespace taut
