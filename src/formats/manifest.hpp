#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "taut/tuning.hpp"

namespace taut {

/// What a loss scale's rule remembers.
struct LossScaleState {
  double scale = 1;
  /// Since the scale last changed: the steps, and the tracked elements, in all and above the edge.
  int64_t steps = 0;
  double tracked = 0;
  double large = 0;
};

/// All that decides the order in which an epoch takes its samples. The epoch keeps that order even
/// if it is resumed with other options, so that it still sees each sample once.
struct SampleOrder {
  bool is_shuffled = false;
  uint64_t key = 0;
  /// Samples of different lengths come in runs of `batch` from one bucket. These are the buckets'
  /// lengths, and a fingerprint of the bucket that each sample is in.
  int64_t batch = 1;
  std::vector<int64_t> bucket_lengths;
  std::string buckets;
};

/// Where `fit` has got to in the data.
struct FitPosition {
  /// The epochs that have ended, over all calls.
  int64_t epochs = 0;
  /// How many of those belong to a call that has not ended.
  int64_t epochs_of_call = 0;
  /// Of the epoch under way: the samples that it has in all, and those that it has trained on.
  int64_t samples = 0;
  int64_t samples_done = 0;
  /// The sum of its steps' losses, each times the size of its batch.
  double loss_sum = 0;
  int64_t skipped_steps = 0;
  /// The batches that it has taken from a stream, which cannot be told where to go on.
  int64_t batches_done = 0;
  /// Those that the stream has in all, or 0 if it does not say.
  int64_t batches = 0;
  /// Absent for a stream, and if the file does not say.
  std::optional<SampleOrder> order;

  bool is_within_fit() const { return epochs_of_call > 0 || samples_done > 0; }
};

/// Tells one set of training data from another.
struct DataPrint {
  /// The samples, or the batches of a stream. It is 0 if that is not known.
  int64_t size = 0;
  /// Fingerprints of equal parts of the samples, of which a stream has none.
  std::vector<std::string> parts;

  bool operator==(const DataPrint&) const = default;
};

/// What a run was started from. Each is a fingerprint.
struct RunOrigin {
  /// That of the model from which training started; "" if the file does not say.
  std::string model;
  /// That of the checkpoint at another path which the run went on from, if it did.
  std::string checkpoint;
  /// Those of the files of weights that were loaded before the first step.
  std::vector<std::string> weights;
};

/// The latest run: a call of `fit`, together with the calls that resumed it.
struct FitRun {
  /// The trainer's count of steps when the run began, which is where its schedule starts.
  int64_t first_step = 0;
  /// Whether any of its steps was not skipped.
  bool has_updated = true;
  /// Whether its early stopping has gone by validation data, and has written the best model.
  bool validates = false, keeps_best = false;
  /// Its batch size, epochs and the like, as JSON. This and the fingerprints are "" if unknown.
  std::string options;
  DataPrint data;
  /// Fingerprints of the recipe with which its last call began, and of all else that decided its
  /// steps, such as the batch size and the seed.
  std::string recipe, settings;
};

/// What early stopping remembers.
struct BestEpoch {
  double loss = 0;
  int64_t epochs_since = 0;
};

/// One weight's pair of thin matrices. The weight, as [its axis 0, the rest], acts as W + s B A, or
/// if it `is_transposed` as W + s (B A)'.
struct Adapter {
  std::string weight, a, b;
  bool is_transposed = false;
};

/// A frozen weight that nodes compute from narrower values, and for int8 a scale.
struct NarrowWeight {
  std::string weight, values, scale;
};

/// What was changed in the user's graph for fine-tuning.
struct Tuning {
  std::optional<LinearHead> head;
  /// With its alpha.
  std::optional<LoRA> lora;
  /// One that cannot be merged, since the file holds its weight quantised, has no `weight`.
  std::vector<Adapter> adapters;
  std::vector<NarrowWeight> narrow_weights;
};

/// What makes an ONNX model a checkpoint. docs/checkpoints.md describes how it is stored.
struct Manifest {
  static constexpr int64_t format = 1;

  /// By the name of the initializer.
  std::map<std::string, InitializerInfo::Role> roles;
  std::string optimizer;
  uint64_t seed = 0;
  int64_t steps = 0;
  std::optional<LossScaleState> loss_scale;
  /// That of the last update.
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
  /// From the further names of a tied weight to that of its initializer.
  std::map<std::string, std::string> aliases;
};
std::optional<ModuleRecord> read_module_record(const onnx::Model& model);

/// Nothing if the model is no checkpoint. Throws UnsupportedError for a newer format.
std::optional<Manifest> read_manifest(const onnx::Model& model);
void add_manifest(onnx::Model& model, const Manifest& manifest);
void remove_manifest(onnx::Model& model);

}  // namespace taut
