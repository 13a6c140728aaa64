#pragma once

#include "ir/graph.hpp"

namespace taut {

/// Widens blocks of codes that are packed in bytes:
///
///   (bytes u8[blocks, n], levels [256, c], zero points [blocks], scales [blocks]) -> [blocks, n c]
///
/// A byte stands for the c numbers in its row of `levels`, so that table says all about a format:
/// the width of a code, the order within a byte, and the number for each code. The result is
/// (level - zero point) * scale.
struct Dequantize {
  static constexpr std::string_view name = "dequantize";

  TensorType infer(const TensorType& bytes, const TensorType& levels, const TensorType& zeros,
                   const TensorType& scales) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
