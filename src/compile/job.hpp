#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "passes/passes.hpp"
#include "taut/experimental.hpp"
#include "taut/mode.hpp"
#include "taut/precision.hpp"
#include "train/step.hpp"

namespace taut {

enum class Purpose : uint8_t { infer, evaluate, train };

struct Budget {
  /// The user's figure, or else what the machine has.
  int64_t bytes = 0;
  bool is_named = false;
  bool may_offload = false;
  /// What the process takes before any program: code, threads and the model's graph.
  int64_t session_bytes = 0;
  /// One copy of the model's graph.
  int64_t graph_bytes = 0;
  /// How many programs will run in turn, as for buckets. A plan leaves room to cache them if it
  /// can.
  int64_t programs = 1;
  /// Whether it bounds a device's own memory. Then nothing that lies on the host counts, and
  /// `session_bytes` is what the back end takes on the device.
  bool is_on_device = false;
  bool operator==(const Budget&) const = default;
};

inline std::string stored_name(const std::string& tensor) { return "Stored___" + tensor; }

/// The keys and values that a program keeps from run to run while it generates. See kv_cache.hpp.
struct KvCache {
  struct Tensor {
    /// The model's names for the earlier positions, and for those with the new ones.
    std::string input, output;
    /// One position, as [heads, size].
    TensorType row;
    bool operator==(const Tensor&) const = default;
  };

  std::vector<Tensor> tensors;
  int64_t capacity = 0;
  bool operator==(const KvCache&) const = default;
};

/// One way of running a model, as plain data. With a model and a Signature, it decides a program.
struct Job {
  Purpose purpose = Purpose::infer;
  /// What a batch must hold: the model's inputs, and any that the loss adds.
  std::vector<TensorInfo> inputs;
  /// The initializers that programs read as state. The others are constants.
  std::map<std::string, Role> state;
  Mode mode = Mode::eval;
  Precision precision = Precision::f32;
  Budget budget;
  std::optional<int64_t> max_trips;
  experimental::CompilerOptions compiler;

  /// Inference returns these tensors.
  std::vector<std::string> outputs;
  /// Whether no weight will ever change, so that weights may be folded and packed ahead.
  bool fixes_weights = false;
  /// It is set for a job that generates, even if the model has no cache.
  std::optional<KvCache> cache;

  /// Evaluation and training compute this.
  Recipe recipe;
  /// Training lets no gradient pass through these tensors.
  std::set<std::string> stopped;
  /// The values that training computes again, if there are any.
  std::optional<Marks> marks;
  /// These tensors are not computed. Each run is fed them, under the names from `stored_name`.
  std::vector<std::string> stored;

  bool is_training() const { return purpose == Purpose::train; }
  bool is_stage() const { return recipe.team.stages > 1; }
  /// Whether the weight is updated, on any stage and by any job of the same trainer.
  bool trains(const std::string& weight) const { return recipe.update.weights.contains(weight); }
  bool operator==(const Job&) const = default;
};

}  // namespace taut
