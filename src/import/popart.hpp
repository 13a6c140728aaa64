#pragma once

#include "formats/onnx.hpp"

namespace taut {

/// Whether taut.popart wrote the model, which then follows PopART's rules: its initializers are
/// weights, no exporter has merged or split them, and Dropout drops whenever it is trained.
inline bool is_from_popart(const onnx::Model& model) {
  return model.producer_name == "taut.popart";
}

/// Whether the node replaces the value of the initializer that is its first input.
inline bool is_assignment(const onnx::Node& node) {
  return node.domain == "ai.graphcore" && node.op_type == "CopyVarUpdate";
}

}  // namespace taut
