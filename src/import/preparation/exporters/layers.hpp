#pragma once

#include <cstdint>
#include <optional>

#include "base/elements.hpp"
#include "import/onnx_node.hpp"

// What the repairs that give a layer its weights back have in common.

namespace taut {

inline Tensor filled(const TensorType& type, double value) {
  return cast(Tensor(type.shape, std::vector(type.size(), value)), type.dtype);
}

inline bool has_bias_input(const onnx::Node& node) {
  return node.inputs.size() > 2 && !node.inputs[2].empty();
}

/// The number of features that a convolution or a product computes with this kernel.
inline std::optional<int64_t> output_width(const onnx::Node& node, const Shape& kernel) {
  if (kernel.size() < 2 || element_count(kernel) == 0) return std::nullopt;
  if (is_op(node, "Conv")) return kernel[0];
  const auto groups = node.attribute_or<int64_t>("group", 1);
  if (is_op(node, "ConvTranspose") && 0 < groups && groups <= kernel[0]) return kernel[1] * groups;
  if (is_op(node, "Gemm")) return kernel[node.attribute_or<int64_t>("transB", 0) != 0 ? 0 : 1];
  if (is_op(node, "MatMul")) return kernel.back();
  return std::nullopt;
}

}  // namespace taut
