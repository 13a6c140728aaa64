#pragma once

#include "tune/tuning.hpp"

namespace taut {

/// Freezes all parameters but the `exempt` ones, and gives each target a pair of thin matrices,
/// or a stack of pairs if it is a stack of matrices.
/// The adapter of a quantised weight names no `weight`, since it cannot be merged.
///
/// A product x W becomes x W + s (x A') B', so no gradient of W's size is ever made. Only a weight
/// that something else reads as well is replaced by W + s B A itself.
std::vector<Adapter> add_adapters(const Tunable& tunable, const LoRA& lora,
                                  const std::vector<std::string>& exempt, uint64_t seed);

/// Returns W + s B A in `dtype`, or nothing if the shapes do not fit.
std::optional<Tensor> adapted(const Tensor& weight, const Tensor& a, const Tensor& b,
                              bool is_transposed, const LoRA& lora, DType dtype,
                              const std::optional<std::string>& folder);

/// Adds each mergeable adapter to its weight, and removes the adapter's nodes.
void fold_adapters(onnx::Model& model, const LoRA& lora, const std::vector<Adapter>& adapters,
                   const std::optional<std::string>& folder);

}  // namespace taut
