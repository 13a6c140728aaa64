#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/manifest.hpp"

// Heads and adapters are standard ONNX nodes in the user's graph. So the compiler knows nothing of
// them, and any runtime can open a checkpoint that has them.

namespace taut {

/// A model whose initializers have been given their roles.
struct Tunable {
  onnx::Model& model;
  /// There is one entry for each of the model's initializers, in the same order.
  std::vector<InitializerInfo>& initializers;
  /// If set, large new tensors are kept in files in this folder rather than in memory.
  const std::optional<std::string>& folder;
};

struct TuningRequest {
  std::optional<LinearHead> head;
  std::optional<LoRA> lora;
  /// The seed for the initial values of the new weights.
  uint64_t seed = 0;
  /// Globs of weights that are trained whatever their role.
  std::vector<std::string> trained;
  /// Stored adapters, whose settings fill in for a missing head and LoRA. They are not loaded.
  std::optional<std::string> adapters;
  bool is_for_training = false;
};

/// Whether `tune` will add a head. It then checks that the ops which are left are supported.
bool adds_head(const TuningRequest& request, const Tuning& record);

/// Makes the changes that `record` does not list yet, and adds them to it. Returns whether there
/// were any.
bool tune(const Tunable& tunable, TuningRequest request, Tuning& record);

/// Whether the initializer is an adapter's or a new head's.
bool is_new_weight(const Tuning& record, const std::string& name);

/// Merges the adapters into the weights, and restores the user's own graph but for a new head. The
/// results stay the same.
void merge_adapters(onnx::Model& model, const Tuning& record,
                    const std::optional<std::string>& folder);

}  // namespace taut
