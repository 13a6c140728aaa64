#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "taut/data.hpp"
#include "taut/experimental.hpp"
#include "taut/loss.hpp"
#include "taut/model.hpp"
#include "taut/optimizer.hpp"
#include "taut/plan.hpp"
#include "taut/tensor.hpp"

namespace taut {

/// How `step` runs BatchNormalization and Dropout.
enum class Mode : uint8_t { as_exported, train, eval };

struct TrainerOptions {
  Loss loss = "loss";
  Optimizer optimizer = AdamW{};
  /// Tensors that `step` returns beside the loss. The gradient of x is "Gradient___x".
  std::vector<std::string> fetch;
  /// Globs. If there are any, exactly the floating-point initializers that they match are trained,
  /// running statistics aside.
  std::vector<std::string> train;
  /// Globs of initializers that are not trained.
  std::vector<std::string> freeze;
  Mode mode = Mode::as_exported;
  /// A plan whose total_bytes is larger is refused with a BudgetError.
  std::optional<int64_t> memory;
  /// 0 takes every core that the process may use, or OMP_NUM_THREADS if that is set.
  int threads = 0;
  /// Keys the order of the samples in `fit`.
  uint64_t seed = 0;
  /// The most trips that a Loop may make, unless the model fixes their number. A run in which it
  /// would go on for longer is refused. Training through such a loop needs this.
  std::optional<int64_t> max_trips;
  experimental::CompilerOptions experimental;
};

/// Where `fit` has got to. Epochs and steps count from 1.
struct Progress {
  int64_t epoch = 0;
  int64_t step = 0;
  int64_t steps_per_epoch = 0;
  /// The mean over this epoch so far.
  double loss = 0;
};

struct EpochReport {
  int64_t epoch = 0;
  /// The mean of the steps' losses, weighted by the size of each batch.
  double loss = 0;
  std::optional<double> validation_loss;
  /// From 0 to 1; only for a cross-entropy loss.
  std::optional<double> validation_accuracy;
  double seconds = 0;
};

struct FitOptions {
  /// By default the batch size that the model fixes, or 32 if it fixes none.
  std::optional<int64_t> batch_size;
  int64_t epochs = 1;
  bool shuffle = true;
  std::optional<Dataset> validation;
  /// An exception from a callback ends `fit` between two steps.
  std::function<void(const Progress&)> on_step;
  std::function<void(const EpochReport&)> on_epoch;
  /// By default warnings go to standard error.
  std::function<void(const std::string&)> on_warning;
};

/// Trains a model. It compiles a program for each set of input shapes it meets; all of them share
/// the weights, the optimizer state and one arena. Calls from several threads take turns.
class Trainer {
 public:
  explicit Trainer(const Model& model, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// What a batch must hold: the model's inputs, then any that the loss adds.
  std::vector<TensorInfo> inputs() const;
  /// The names of the trained initializers, in the file's order.
  std::vector<std::string> parameters() const;
  /// The batch size that `fit` uses when it is given `requested`.
  int64_t batch_size(std::optional<int64_t> requested = std::nullopt) const;

  Plan plan(const Tensors& batch);
  /// An input may be left out if its declared shape is fixed or the loss adds it.
  Plan plan(const Shapes& shapes);

  /// One update. Returns "loss" and each fetched tensor, as they were before it. An index out of
  /// range or a loss that is not finite throws InputError and changes nothing. Entries of the
  /// batch that are not inputs are ignored.
  Tensors step(const Tensors& batch);

  /// Runs in evaluation mode and changes nothing. Returns "loss", each fetched tensor that is not
  /// a gradient, and "accuracy" for a cross-entropy loss.
  Tensors evaluate(const Tensors& batch);

  std::vector<EpochReport> fit(const Dataset& data, const FitOptions& options = {});

  /// The names that `weight` accepts: parameters, frozen or not, and running statistics.
  std::vector<std::string> weight_names() const;
  /// A copy of the current value, in the file's layout.
  Tensor weight(const std::string& name) const;
  void set_weight(const std::string& name, const Tensor& value);

  /// Writes the model for inference: current weights, evaluation mode, no optimizer state.
  void export_model(const std::string& path) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut
