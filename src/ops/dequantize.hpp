#pragma once

#include "ir/graph.hpp"

namespace taut {

/// Widens blocks of codes that are packed in bytes:
///
///   (bytes [blocks, n], levels [256, c], zero points [blocks], scales [blocks]) -> [blocks, n c]
///
/// A byte stands for the c numbers in its row of `levels`, so that table says all about a format:
/// the width of a code, the order within a byte, and the number for each code. The result is
/// (level - zero point) * scale. The bytes are u8 or i8, and only their bits count.
///
/// The zero points and the scales may instead be [groups, n c]. They then go *by column*, and each
/// of their rows serves an equal run of blocks.
struct Dequantize {
  static constexpr std::string_view name = "dequantize";

  TensorType infer(const TensorType& bytes, const TensorType& levels, const TensorType& zeros,
                   const TensorType& scales) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  /// Returns the result's shape as [a, b, c], where the scales are [a, 1, c].
  static Shape grouped(const Shape& result, const Shape& scales);
};

}  // namespace taut
