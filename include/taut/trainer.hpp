#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "taut/collector.hpp"
#include "taut/data.hpp"
#include "taut/error.hpp"
#include "taut/experimental.hpp"
#include "taut/loss.hpp"
#include "taut/mode.hpp"
#include "taut/model.hpp"
#include "taut/optimizer.hpp"
#include "taut/plan.hpp"
#include "taut/precision.hpp"
#include "taut/profile.hpp"
#include "taut/recompute.hpp"
#include "taut/tensor.hpp"
#include "taut/tuning.hpp"

namespace taut {

/// How the losses and gradients of micro-batches are combined.
enum class Accumulation : uint8_t { mean, sum, running_mean };

/// The gradients of the trained weights that these globs match are clipped by their joint norm.
struct ClipGroup {
  std::vector<std::string> globs;
  double max_norm = 1;
};

struct TrainerOptions {
  Loss loss = "loss";
  Optimizer optimizer = AdamW{};
  /// Tensors that `step` returns beside the loss. The gradient of x is "Gradient___x".
  std::vector<std::string> fetch;

  std::optional<LinearHead> head;
  /// Trains thin adapters, and a new head, in place of the model's weights.
  std::optional<LoRA> lora;
  /// Globs. If there are any, exactly the floating-point initializers that they match are trained,
  /// running statistics aside; with `lora`, these and the adapters.
  std::vector<std::string> train;
  /// Globs of initializers that are not trained.
  std::vector<std::string> freeze;
  /// Globs of tensors through which no gradient passes. By default the checkpoint's.
  std::vector<std::string> stop_gradient;
  /// Whether to undo what an exporter did to the parameters, such as splitting a tied weight.
  bool repair = true;

  /// Other optimizer settings by glob. Where several groups match a weight, the later one wins.
  std::vector<ParameterGroup> groups;
  LRSchedule lr_schedule;
  /// `step` cuts its batch into this many micro-batches, and makes one update from them all.
  int64_t accumulate = 1;
  Accumulation accumulation = Accumulation::mean;
  /// The largest norm of all gradients together; or else the same for groups of them.
  std::optional<double> clip_norm;
  std::vector<ClipGroup> clip_groups;
  /// Clips what PopART does in place of the gradient, such as SGD's velocity.
  bool clip_as_popart = false;
  Precision precision = Precision::f32;
  /// By default automatic for f16, and none otherwise.
  std::optional<LossScale> loss_scale;
  Mode mode = Mode::as_exported;

  /// The most total_bytes of a plan; by default what the machine has. The job is made to fit, or
  /// else it is a BudgetError.
  std::optional<int64_t> memory;
  /// A folder on a disk, for whatever does not fit in memory. Nothing is left behind in it.
  std::optional<std::string> offload;
  Recompute recompute;

  /// Whether to train together with the other ranks of `world()`. Each must then make the same
  /// calls in the same order. The next three options imply it.
  bool distributed = false;
  /// Each rank has only its share of the optimizer's state.
  bool shard_optimizer = false;
  /// So many consecutive ranks share one copy of the model, each with a part of its layers.
  int pipeline_stages = 1;
  /// The tensor with which each stage but the last ends. By default they are chosen by cost.
  std::vector<std::string> pipeline_cuts;

  /// 0 takes every core that the process may use, or OMP_NUM_THREADS if that is set.
  int threads = 0;
  /// Keys dropout, the random ops and the order of the samples. By default the checkpoint's, or 0.
  std::optional<uint64_t> seed;
  /// Whether to go on from where a checkpoint stopped, rather than take only its weights.
  bool resume = true;
  /// The most trips that a Loop may make, unless the model fixes their number. A run in which it
  /// would go on for longer is refused. Training through such a loop needs this.
  std::optional<int64_t> max_trips;
  /// Times each kernel, for `profile`.
  bool profile = false;
  experimental::CompilerOptions experimental;
  /// The handler may be called while the trainer holds its mutex, so it must not call the trainer.
  WarningHandler on_warning;
  /// When a checkpoint is resumed, each option of its recipe that is left at the default here takes
  /// the checkpoint's value. To choose a default on purpose, start from `resumed_options`.
  bool takes_recipe = true;
};

/// Where `fit` has got to. Epochs and steps count from 1.
struct Progress {
  int64_t epoch = 0;
  int64_t step = 0;
  /// It is 0 for a BatchStream with no count.
  int64_t steps_per_epoch = 0;
  /// The mean loss of this epoch so far.
  double loss = 0;
  /// The results of the step that has just been made.
  Tensors results;
};

struct EpochReport {
  int64_t epoch = 0;
  /// The mean of the steps' losses, weighted by the size of each batch.
  double loss = 0;
  std::optional<double> validation_loss;
  /// The share of right labels, from 0 to 1. Only a cross-entropy loss has it.
  std::optional<double> validation_accuracy;
  double seconds = 0;
  /// The steps whose gradients overflowed.
  int64_t skipped_steps = 0;
};

/// Ends `fit` once the validation loss, or without validation the loss, has stopped falling.
struct EarlyStopping {
  /// So many epochs in a row must fail to beat the best by more than min_delta.
  int64_t patience = 3;
  double min_delta = 0;
  /// Where to export the model after each epoch that is the best so far.
  std::optional<std::string> best;
};

struct FitOptions {
  /// The samples in one update. By default `accumulate` times the size that the model fixes, or
  /// times 32 if it fixes none. The replicas divide them, and a fixed size is that of each.
  std::optional<int64_t> batch_size;
  /// After a `fit` that was cut short, here or before a checkpoint, that one's epochs count too.
  int64_t epochs = 1;
  /// Counts the epochs of every earlier `fit`, so that a finished run is not made again.
  bool epochs_are_total = false;
  bool shuffle = true;
  std::optional<Dataset> validation;
  /// Batches to evaluate after each epoch, in place of `validation`.
  std::optional<BatchStream> validation_stream;
  /// Where to save after every checkpoint_every steps, unless that is 0, and when `fit` returns or
  /// fails. A file that another run has written or is writing is an InputError.
  std::optional<std::string> checkpoint;
  int64_t checkpoint_every = 0;
  /// Samples of different lengths are padded to at most this many, and so need as many programs.
  int64_t buckets = 4;
  /// What to pad an array with. By default a value that the loss ignores for labels, and else 0.
  std::map<std::string, double> padding;
  std::optional<EarlyStopping> early_stopping;
  /// An exception from a callback ends `fit` between two steps, and the checkpoint is saved.
  std::function<void(const Progress&)> on_step;
  std::function<void(const EpochReport&)> on_epoch;
  /// Asked after each batch. If it says so, `fit` is cut short, and a later one goes on from there.
  std::function<bool()> should_stop;
  /// Asked after each epoch. If it says so, that was the last.
  std::function<bool(const EpochReport&)> should_end;
  /// A file to which a line of JSON is added for each step and each epoch.
  std::optional<std::string> log;
  /// A page to write at the end: the plan's report, the loss curves, and any profile.
  std::optional<std::string> report;
  /// Options that are left at their defaults here take the values of `Trainer::fit_options`. To
  /// choose a default on purpose, start from those.
  bool takes_recipe = true;
};

/// Trains a model. It compiles a program for each set of input shapes it meets; all of them share
/// the weights, the optimizer state and one arena. Calls from several threads run one at a time.
///
/// Weights that training has made infinite or NaN are never written: that is an InputError.
class Trainer {
 public:
  explicit Trainer(const Model& model, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// What a batch must hold: the model's inputs, then any that the loss adds.
  std::vector<TensorInfo> inputs() const;
  /// What a batch may hold too: the inputs for which the model holds a default. An array for one
  /// that is trained is refused.
  std::vector<TensorInfo> optional_inputs() const;
  /// The names of the trained initializers, in the file's order.
  std::vector<std::string> parameters() const;
  /// The batch size that `fit` uses when it is given `requested`.
  int64_t batch_size(std::optional<int64_t> requested = std::nullopt) const;

  /// The number of this rank's copy of the model, and how many there are. Each copy is given a
  /// batch of its own in `step`, so the stages of one pipeline get the same.
  int replica() const;
  int replicas() const;
  /// Returns the tensors at which stages end. Cuts by cost are known after the first plan or step.
  std::vector<std::string> pipeline_cuts() const;

  Plan plan(const Tensors& batch);
  /// An input may be left out if its declared shape is fixed or the loss adds it.
  Plan plan(const Shapes& shapes);
  /// Returns kernel timings for the steps so far. Throws unless options.profile is set.
  Profile profile() const;

  /// One update. Returns "loss" and each fetched tensor, as they were before it. An index out of
  /// range or a loss that is not finite throws InputError and changes nothing. Entries of the
  /// batch that are not inputs are ignored.
  ///
  /// With clipping or a loss scale, a step whose gradients are not finite changes no weight, and
  /// the result "skipped" says so. They also add "gradient_norm" and "loss_scale".
  Tensors step(const Tensors& batch);
  /// One step for each batch, with their results gathered as a Collector does. `after_each` can end
  /// them by throwing.
  Tensors steps(const std::vector<Tensors>& batches, const std::map<std::string, Keep>& keep = {},
                const std::function<void()>& after_each = {});
  /// Returns the number of steps so far, with skipped ones and those before a checkpoint.
  int64_t step_count() const;

  /// Changes numbers for the steps to come: the optimizer's own, or those of the group with this
  /// glob. "loss_scale" sets that. Only a momentum that becomes or stops being 0 costs compiling.
  void set_hyperparameters(const Hyperparameters& values,
                           const std::optional<std::string>& group = std::nullopt);
  /// Returns the optimizer's settings for one trained weight, before the schedule's factor.
  Hyperparameters hyperparameters(const std::string& weight) const;

  /// Runs in evaluation mode and changes nothing. Returns "loss", each fetched tensor that is not
  /// a gradient, and "accuracy" for a cross-entropy loss.
  Tensors evaluate(const Tensors& batch);

  /// Until the first `fit`, returns the batch size, shuffling, buckets, padding and early stopping
  /// of the checkpoint's run, and its epochs too if it was cut short. Otherwise returns the
  /// defaults.
  FitOptions fit_options() const;
  /// Whether the last `fit` was cut short, here or before a checkpoint, so that the next resumes
  /// it.
  bool has_unfinished_fit() const;

  /// Other calls may come between its steps, but a second `fit` at the same time is an InputError.
  std::vector<EpochReport> fit(const Dataset& data, const FitOptions& options = {});
  /// Makes one step of each batch as it comes, so batch_size, shuffle and buckets play no part.
  std::vector<EpochReport> fit(const BatchStream& batches, const FitOptions& options = {});

  /// The names that `weight` accepts: parameters, frozen or not, running statistics and buffers.
  /// A tied weight may have several.
  std::vector<std::string> weight_names() const;
  /// A copy of the current value, in the file's layout.
  Tensor weight(const std::string& name) const;
  void set_weight(const std::string& name, const Tensor& value);

  /// Writes all weights to a safetensors or npz file.
  void save_weights(const std::string& path) const;
  /// Reads weights from such a file. A name that only the file has is a warning, and one that only
  /// the model has is an error if `strict`.
  void load_weights(const std::string& path, bool strict = true);
  /// What LoRA trains: the adapters, a new head, and any running statistics. None without LoRA.
  std::vector<std::string> adapter_names() const;
  /// These two write and read only the adapter_names. The file must hold just the same names.
  void save_adapters(const std::string& path) const;
  void load_adapters(const std::string& path);

  /// Writes a checkpoint: an ONNX model from which a Trainer goes on exactly. A file that is
  /// already there is replaced only once the new one is whole.
  void save(const std::string& path) const;
  /// Writes the model for inference: current weights, evaluation mode, no optimizer state.
  /// Adapters are merged into their weights.
  void export_model(const std::string& path) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// The default options, with the recipe of `model` if it is a checkpoint: the loss, the optimizer
/// and all else that shapes an update. A Trainer takes the result as it stands.
TrainerOptions resumed_options(const Model& model);

/// Throws InputError unless `checkpoint` comes from training `model`, after these files of weights
/// or adapters had been loaded into it.
void check_origin(const Model& checkpoint, const Model& model,
                  const std::vector<std::string>& weight_files = {});

}  // namespace taut
