#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "taut/collector.hpp"
#include "taut/fit.hpp"
#include "taut/generation.hpp"
#include "taut/model.hpp"
#include "taut/options.hpp"
#include "taut/plan.hpp"
#include "taut/profile.hpp"
#include "taut/samples.hpp"

namespace taut {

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

  /// Returns what a batch must hold: the model's inputs, then any that the loss adds.
  std::vector<TensorInfo> inputs() const;
  /// Returns the inputs for which the model holds a default. A batch may give them, unless they
  /// are trained.
  std::vector<TensorInfo> optional_inputs() const;
  /// Returns the names of the trained initializers, in the file's order.
  std::vector<std::string> parameters() const;
  /// Returns the batch size that `fit` uses when it is given `requested`.
  int64_t batch_size(std::optional<int64_t> requested = std::nullopt) const;
  /// Returns the size that it uses for these samples when it is given none.
  int64_t batch_size_for(const Samples& samples) const;

  /// Returns the index of this rank's copy of the model. Each copy is given a batch of its own in
  /// `step`, so the stages of one pipeline get the same batch.
  int replica() const;
  int replicas() const;
  /// Returns the tensors at which stages end. Cuts by cost are known after the first plan or step.
  std::vector<std::string> pipeline_cuts() const;

  Plan plan(const Tensors& batch);
  /// An input may be left out if its declared shape is fixed or the loss adds it.
  Plan plan(const Shapes& shapes);
  /// Returns kernel timings for the steps so far. Throws unless options.profile is set.
  Profile profile() const;

  /// Makes one update. Returns "loss" and each fetched tensor, as they were before it. An index
  /// out of range or a loss that is not finite throws InputError and changes nothing. Entries of
  /// the batch that are not inputs are ignored.
  ///
  /// With clipping or a loss scale, a step whose gradients are not finite changes no weight, and
  /// the result "skipped" says so. They also add "gradient_norm" and "loss_scale".
  Tensors step(const Tensors& batch);
  /// Makes one step for each batch, and gathers the results as a Collector does. `after_each` can
  /// end the steps by throwing.
  Tensors steps(const std::vector<Tensors>& batches, const std::map<std::string, Keep>& keep = {},
                const std::function<void()>& after_each = {});
  /// Returns the number of steps so far, with skipped ones and those before a checkpoint.
  int64_t step_count() const;

  /// Changes numbers for the steps to come: the optimizer's own, or those of the group with this
  /// glob. "loss_scale" sets that.
  /// Only a momentum that becomes or stops being 0 costs compiling.
  void set_hyperparameters(const Hyperparameters& values,
                           const std::optional<std::string>& group = std::nullopt);
  /// Returns the optimizer's settings for one trained weight, before the schedule's factor.
  Hyperparameters hyperparameters(const std::string& weight) const;

  /// Runs in evaluation mode and changes nothing. Returns "loss", each fetched tensor that is not
  /// a gradient, and "accuracy" for a cross-entropy loss.
  Tensors evaluate(const Tensors& batch);
  /// Does so for a whole data set, in batches of the size that `fit` would validate with. Returns
  /// "loss", and as they apply "accuracy", "f1", "perplexity" and "mae".
  std::map<std::string, double> evaluate_on(const Dataset& data, const FitOptions& options = {});

  /// Reads files of samples for this trainer's model and loss. It cannot add a head.
  Samples read_samples(const std::vector<std::string>& paths, ReadOptions options = {}) const;

  /// Until the first `fit`, returns the batch size, shuffling, buckets, padding and early stopping
  /// of the checkpoint's run, and its epochs too if it was cut short. Otherwise returns the
  /// defaults.
  FitOptions fit_options() const;
  /// Returns whether the last `fit` was cut short, here or before a checkpoint.
  bool has_unfinished_fit() const;

  /// Other calls may come between its steps, but a second `fit` at the same time is an InputError.
  History fit(const Dataset& data, const FitOptions& options = {});
  /// Checkpoints and exports then record the samples' format. Texts have a smaller default batch.
  History fit(const Samples& samples, const FitOptions& options = {});
  /// Makes one step of each batch as it comes, so batch_size, shuffle and buckets play no part.
  History fit(const BatchStream& batches, const FitOptions& options = {});

  /// Returns the names that `weight` accepts: parameters, frozen or not, running statistics and
  /// buffers. A tied weight may have several.
  std::vector<std::string> weight_names() const;
  /// Returns a copy of the current value, in the file's layout.
  Tensor weight(const std::string& name) const;
  void set_weight(const std::string& name, const Tensor& value);

  /// Writes all weights to a safetensors or npz file.
  void save_weights(const std::string& path) const;
  /// Reads weights from such a file. A name that only the file has is a warning, and one that only
  /// the model has is an error if `strict`.
  void load_weights(const std::string& path, bool strict = true);
  /// Returns what LoRA trains, if it is used: the adapters, a new head, and running statistics.
  std::vector<std::string> adapter_names() const;
  /// An adapter file holds exactly the tensors that `adapter_names` lists. A path that ends in a
  /// slash is written as PEFT's folder, and any folder is read as one.
  void save_adapters(const std::string& path) const;
  void load_adapters(const std::string& path);

  /// Does what a Generator does, with the weights as they are now.
  Generation generate(const Prompt& prompt, const GenerationOptions& options = {});

  /// Writes a checkpoint: an ONNX model from which a Trainer goes on exactly. A file that is
  /// already there is replaced only once the new one is whole.
  void save(const std::string& path) const;
  /// Writes the model for inference: current weights, evaluation mode, no optimizer state.
  /// Adapters are merged into their weights. A path that ends in a slash is a folder in the layout
  /// of the model's own. If there are any `outputs`, it holds only what these tensors need.
  void export_model(const std::string& path, const std::vector<std::string>& outputs = {}) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

struct ExportOptions {
  /// A file from `save_adapters`, or PEFT's folder.
  std::optional<std::string> adapters;
  std::vector<std::string> outputs;
  WarningHandler on_warning;
};

/// Does what Trainer::export_model does, without training.
void export_model(const Model& model, const std::string& path, const ExportOptions& options = {});

/// Returns the default options, with the recipe of `model` if it is a checkpoint: the loss, the
/// optimizer and all else that shapes an update. A Trainer takes the result as it stands.
TrainerOptions resumed_options(const Model& model);

/// Throws InputError unless `checkpoint` comes from training `model`, after these files of weights
/// or adapters had been loaded into it.
void check_origin(const Model& checkpoint, const Model& model,
                  const std::vector<std::string>& weight_files = {});

}  // namespace taut
