#pragma once

#include "ir/graph.hpp"

namespace taut {

/// Multiplies by a matrix W that stays packed:
///
///   (a [m, k], bytes [blocks, n], zero points, scales, maybe numbers [16]) -> a W, or a W'
///
/// The bytes, zero points and scales are as for Dequantize. Each row of W is a whole number of
/// blocks, or just one if the scales go by column. A code's level is `lowest` plus the code, or
/// else its entry in `numbers`. It is made after autodiff, from a Dequantize and its product.
///
/// With 16 bits, the only operand after a is W itself, in bf16.
struct QuantizedMatMul {
  static constexpr std::string_view name = "quantized_matmul";
  /// It is 4, 8 or 16.
  int64_t bits = 4;
  int64_t lowest = 0;
  bool is_transposed = false;
  /// Whether each code's highest bit is flipped first, which puts two's complement in order.
  bool is_signed = false;
  /// Whether the earlier of two codes is in the high bits of their byte.
  bool starts_high = false;

  Fields fields() {
    return {{"bits", &bits},
            {"lowest", &lowest},
            {"transposed", &is_transposed},
            {"signed", &is_signed},
            {"starts_high", &starts_high}};
  }
  TensorType infer(const Types& operands) const;
  double terms(const Types& in) const { return static_cast<double>(in[0].shape.back()); }
  void evaluate(const Evaluation& op) const;

  /// Returns the table with which a Dequantize gives W. With `numbers`, it has their indices.
  Tensor levels(DType dtype) const;
};

/// (a f32[m, k], b [k, n] of 8-bit integers, zero points f32[n]) -> a (b - zero points) in f32.
///
/// a must hold integers from -255 to 255, and the zero points numbers of b's type. Each sum is then
/// exact until it is rounded to f32.
struct IntegerMatMul {
  static constexpr std::string_view name = "integer_matmul";
  /// A deeper sum might not fit in 32 bits.
  static constexpr int64_t max_depth = 1 << 15;

  TensorType infer(const TensorType& a, const TensorType& b, const TensorType& zeros) const;
  double terms(const Types& in) const { return static_cast<double>(in[0].shape.back()); }
  void evaluate(const Evaluation& op) const;

  /// Computes the same from other primitives, with sums in this type of float.
  static Value expand(const Values& operands, DType dtype);
};

}  // namespace taut
