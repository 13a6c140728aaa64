#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "taut/tuning.hpp"

namespace taut {

/// The state of dynamic loss scaling.
struct LossScaleState {
  double scale = 1;
  /// Since the scale last changed: the steps, the tracked gradient elements, and the large ones.
  int64_t steps = 0;
  double tracked = 0;
  double large = 0;
};

/// All that decides the order in which an epoch takes its samples. The epoch keeps that order even
/// if it is resumed with other options, so that it still sees each sample once.
struct SampleOrder {
  bool is_shuffled = false;
  uint64_t key = 0;
  /// Samples of different lengths come in runs of `batch` from one bucket. `buckets` is a
  /// fingerprint of which bucket each sample is in.
  int64_t batch = 1;
  std::vector<int64_t> bucket_lengths;
  std::string buckets;
};

/// Where `fit` has got to in the data.
struct FitPosition {
  /// The epochs that have ended, over all calls.
  int64_t epochs = 0;
  /// How many of these epochs belong to a call of `fit` that has not ended.
  int64_t epochs_of_call = 0;
  /// The samples in the current epoch, and how many of them have been trained on.
  int64_t samples = 0;
  int64_t samples_done = 0;
  /// The sum of the current epoch's losses, each multiplied by the size of its batch.
  double loss_sum = 0;
  int64_t skipped_steps = 0;
  /// The batches that this epoch has taken from a stream. A resumed stream must skip them.
  int64_t batches_done = 0;
  /// The batches in one epoch of the stream, or 0 if the stream does not say.
  int64_t batches = 0;
  /// The order is absent for a stream, and if the checkpoint does not record it.
  std::optional<SampleOrder> order;

  bool is_within_fit() const { return epochs_of_call > 0 || samples_done > 0; }
};

/// Identifies a set of training data.
struct DataFingerprint {
  /// The number of samples, or of batches in a stream. It is 0 if that is not known.
  int64_t size = 0;
  /// Fingerprints of equal parts of the samples. A stream has none.
  std::vector<std::string> parts;

  bool operator==(const DataFingerprint&) const = default;
};

/// Fingerprints of the files from which a run was started.
struct RunOrigin {
  /// The model from which training started, or "" if the checkpoint does not record it.
  std::string model;
  /// The checkpoint at another path that the run resumed, if any.
  std::string checkpoint;
  /// The files of weights that were loaded before the first step.
  std::vector<std::string> weights;
};

/// The latest run: a call of `fit`, together with the calls that resumed it.
struct FitRun {
  /// The trainer's count of steps when the run began, which is where its schedule starts.
  int64_t first_step = 0;
  /// Whether any of the run's steps updated the weights, rather than being skipped.
  bool has_updated = true;
  /// Whether early stopping has used validation data, and whether it has written the best model.
  bool validates = false, keeps_best = false;
  /// The batch size, epochs and the like, as JSON. This and the fingerprints are "" if unknown.
  std::string options;
  DataFingerprint data;
  /// Fingerprints of the recipe with which its last call began, and of all else that decided its
  /// steps, such as the batch size and the seed.
  std::string recipe, settings;
};

/// The state of early stopping.
struct BestEpoch {
  double loss = 0;
  int64_t epochs_since = 0;
};

/// The two low-rank LoRA matrices of one weight. The weight, seen as [its axis 0, the rest], acts
/// as W + s B A, or as W + s (B A)' if it `is_transposed`.
struct Adapter {
  std::string weight, a, b;
  bool is_transposed = false;
  /// If it adapts one of several layers that an exporter has fused, its first output among theirs.
  std::optional<int64_t> first_output;
};

/// A frozen weight that nodes compute from narrower values, and for int8 a scale.
struct NarrowWeight {
  std::string weight, values, scale;
};

/// What was changed in the user's graph for fine-tuning.
struct Tuning {
  std::optional<LinearHead> head;
  /// Its alpha is always set.
  std::optional<LoRA> lora;
  /// An adapter has no `weight` if it cannot be merged, because the file's weight is quantised.
  std::vector<Adapter> adapters;
  std::vector<NarrowWeight> narrow_weights;
};

/// The metadata that makes an ONNX model a checkpoint. docs/checkpoints.md describes its format.
struct Manifest {
  static constexpr int64_t format = 1;

  /// The role of each initializer, by name.
  std::map<std::string, InitializerInfo::Role> roles;
  std::string optimizer;
  uint64_t seed = 0;
  int64_t steps = 0;
  std::optional<LossScaleState> loss_scale;
  /// The loss scale that the last update used.
  double previous_loss_scale = 1;
  FitPosition position;
  /// The tensors through which no gradient passes.
  std::vector<std::string> stopped;
  std::optional<BestEpoch> best_epoch;
  Tuning tuning;
  /// The options that shape an update, as the C API's JSON; "" if the file does not say.
  std::string recipe;
  RunOrigin origin;
  FitRun run;
};

/// What taut.from_torch says of the module that it exported.
struct ModuleRecord {
  std::map<std::string, InitializerInfo::Role> roles;
  /// Maps each further name of a tied weight to the name of its initializer.
  std::map<std::string, std::string> aliases;
};
std::optional<ModuleRecord> read_module_record(const onnx::Model& model);

/// These convert the settings alone, as a file of adapters holds them.
std::string settings_to_json(const Tuning& tuning);
Tuning settings_from_json(const std::string& text);

/// Returns nothing if the model is no checkpoint. Throws UnsupportedError for a newer format.
std::optional<Manifest> read_manifest(const onnx::Model& model);
void add_manifest(onnx::Model& model, const Manifest& manifest);
void remove_manifest(onnx::Model& model);

}  // namespace taut
