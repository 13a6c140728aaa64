#pragma once

#include <set>

#include "tune/tuning.hpp"

namespace taut {

/// Holds the frozen weights of products, convolutions and embeddings in bf16, in int8 with a scale
/// for each output channel, or in 4 bits. Nodes just before its first reader widen each again,
/// under its old name. The weights that the globs in `trained` match stay as they are.
std::vector<NarrowWeight> narrow_frozen_weights(const Tunable& tunable, LoRA::Storage storage,
                                                const std::vector<std::string>& trained);

/// Returns the results of the nodes that widen, the casts of 16-bit matrices among them.
std::set<std::string> widened_tensors(const onnx::Model& model);

/// Whether the file itself has weights of fewer than 8 bits, or in blocks.
bool has_packed_weights(const onnx::Model& model);

/// Replaces the nodes that widen by initializers.
void widen_frozen_weights(onnx::Model& model, const std::vector<NarrowWeight>& weights,
                          const std::optional<std::string>& folder);

}  // namespace taut
