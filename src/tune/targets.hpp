#pragma once

#include "tune/layers.hpp"

namespace taut {

/// The layers that LoRA's `targets` name, or by default those that are multiplied.
///
/// What a PyTorch module has frozen, such as a teacher, is left out, unless a target names nothing
/// else or the module has frozen its whole base.
std::vector<Layer> choose_targets(const onnx::Model& model, std::vector<Layer> layers,
                                  const std::vector<std::string>& targets);

}  // namespace taut
