#pragma once

#include "import/onnx_node.hpp"

namespace taut {

/// Integers of at most 8 bits, which fill each byte from its low bits.
struct PackedCodes {
  /// Null stands for an input that is left out.
  Value bytes;
  int64_t bits = 8;
  bool is_signed = false;
  /// The shape of the codes. Either the bytes are a vector, or they have the same leading axes, and
  /// then each row of codes starts a new byte.
  Shape shape;

  /// Reads an input that is a tensor of 4-bit or 2-bit integers, or else returns null.
  static PackedCodes of_narrow_type(const OnnxNode& node, size_t index);
  /// Reads u8 whose rows hold codes of this shape, and may be flattened.
  static PackedCodes in_rows(Value bytes, int64_t bits, const Shape& shape, std::string_view role);

  /// Returns the table for Dequantize.
  Value levels(DType dtype) const;
  /// Returns the codes as floats.
  Value unpacked(DType dtype) const;
  /// Returns the codes at these indices, and unpacks no others if it can avoid that.
  Value gathered(Value indices, int axis, DType dtype) const;
};

}  // namespace taut
