#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dense_map.hpp"
#include "formats/manifest.hpp"
#include "import/preparation/half_weights.hpp"
#include "import/preparation/parameters.hpp"
#include "tune/tuning.hpp"

namespace taut {

/// What a file holds beside the model. Both are empty unless it is a checkpoint.
struct Checkpoint {
  std::optional<Manifest> manifest;
  /// Views of the file.
  Tensors optimizer_state;
};

struct Preparation {
  bool repair = true;
  TuningRequest tuning;
  /// Whether a checkpoint's training is to go on.
  bool resumes = true;
};

/// A model that Taut can import, with its repairs made and any training state taken out.
struct PreparedModel {
  /// What a repair or tuning makes of large weights lies in `folder`, if there is one.
  PreparedModel(const Model& source, const Preparation& preparation,
                const std::optional<std::string>& folder = {});

  onnx::Model model;
  std::vector<InitializerInfo> initializers;
  /// Those of the main graph.
  DenseSet<std::string> tensor_names;
  Checkpoint checkpoint;
  Findings findings;
  FormerNames former_names;
  ModuleRecord module;
  Tuning tuning;
};

}  // namespace taut
