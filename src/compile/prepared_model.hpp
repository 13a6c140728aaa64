#pragma once

#include <optional>
#include <set>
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
  /// These tensors are views of the file.
  Tensors optimizer_state;
};

struct Preparation {
  bool repair = true;
  TuningRequest tuning;
  /// Whether a checkpoint's training is to go on.
  bool resumes = true;
  /// If it is not empty, a node that none of these tensors needs may be unsupported.
  std::set<std::string> wanted;
};

/// A model that Taut can import, with its repairs made and any training state taken out.
struct PreparedModel {
  /// What a repair or tuning makes of large weights lies in `folder`, if there is one.
  PreparedModel(const Model& source, const Preparation& preparation,
                const std::optional<std::string>& folder = {});

  /// Returns the declaration of a tensor of the main graph, if it has one.
  std::optional<TensorInfo> declaration(const std::string& name) const;
  bool has_tensor(const std::string& name) const;
  /// Throws InputError unless it has the tensor; `purpose` is such as "to fetch".
  void require_tensor(const std::string& name, std::string_view purpose) const;
  /// Throws InputError if the model has a tensor of a name that Taut needs for `purpose`.
  void require_free(const std::string& name, std::string_view purpose) const;

  onnx::Model model;
  /// The inputs for which the user's model holds a default, in an initializer of the same name.
  std::vector<TensorInfo> optional_inputs;
  /// These leave out the optimizer's state.
  std::vector<InitializerInfo> initializers;
  /// The names of the main graph's tensors.
  DenseSet<std::string> tensor_names;
  Checkpoint checkpoint;
  Findings findings;
  FormerNames former_names;
  ModuleRecord module;
  Tuning tuning;
};

}  // namespace taut
