#pragma once

#include "tune/layers.hpp"

namespace taut {

/// The layers that LoRA's `targets` name, or by default those that are multiplied.
///
/// Of what a PyTorch module has frozen, a base is adapted, and a teacher is left out unless a
/// target names nothing else. It throws an InputError if neither the graph nor a target tells them
/// apart.
std::vector<Layer> choose_targets(const onnx::Model& model, std::vector<Layer> layers,
                                  const std::vector<std::string>& targets);

}  // namespace taut
