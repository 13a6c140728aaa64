#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compile/frozen_part.hpp"
#include "data/feed.hpp"
#include "data/fingerprint.hpp"
#include "ranks/ranks.hpp"
#include "session/checkpoint_lock.hpp"
#include "session/copied_labels.hpp"
#include "session/host_optimizer.hpp"
#include "session/session.hpp"
#include "session/weight_files.hpp"

namespace taut {

/// What `fit` leaves with a trainer, for its checkpoints and for the next call.
struct FitProgress {
  FitPosition position;
  std::optional<BestEpoch> best_epoch;
  FitRun run;
  /// Whether `run` is still that of the checkpoint which was opened.
  bool follows_checkpoint = false;
};

/// The results of the model's frozen part for one batch, under their stored names.
struct StoredResults {
  Tensors values;
  /// What Stepper::frozen_changes returned before they were computed.
  int64_t changes = 0;
};

struct StepOptions {
  int64_t micro_batches = 1;
  /// A filler counts for nothing: it is run only so that this rank takes part.
  bool is_filler = false;
  /// The steps that the run has left, this one among them, if that is known.
  std::optional<int64_t> steps_left;
  /// If it is set, it gets the plan of the step.
  Plan* plan = nullptr;
  /// Is given the results, and moves the progress on before another thread can save it.
  std::function<void(const Tensors& results, bool is_skipped, FitProgress&)> advance;
  /// If they are given and still hold, the step does not run the frozen part.
  std::optional<StoredResults> stored;
};

/// Makes the steps of training, and holds all that they change. Threads may share it. With several
/// ranks, all must make the same calls. Most of its methods are those of Trainer.
class Stepper {
 public:
  static std::unique_ptr<Stepper> open(const Model& model, TrainerOptions options,
                                       const std::shared_ptr<Backend>& backend = {});
  Stepper(const Model& model, const TrainerOptions& options, std::shared_ptr<const Ranks> ranks,
          const std::shared_ptr<Backend>& backend);

  // What these return never changes.

  const PreparedModel& source() const { return session_.source(); }
  const TrainerOptions& options() const { return options_; }
  const std::vector<std::string>& parameters() const { return parameters_; }
  const BatchConsumer& consumer() const { return consumer_; }
  /// Returns the same with an open batch size, if the model fixes one but takes any.
  const BatchConsumer& open_consumer() const;
  const Ranks& ranks() const { return *ranks_; }
  uint64_t seed() const { return seed_; }
  std::vector<std::string> weight_names() const { return session_.weights().names(); }
  std::vector<std::string> adapter_names() const;
  /// Returns the keys of what `step` returns.
  std::vector<std::string> result_names() const;

  Tensors step(const Tensors& batch, const StepOptions& how);
  /// Its results include the loss's weight and the counts of labels.
  Tensors evaluate(const Tensors& batch, int64_t micro_batches, bool is_filler = false,
                   const std::optional<StoredResults>& stored = {});
  /// Also returns the tensor that the loss judges. It is for a trainer that is alone.
  Tensors evaluate_with_prediction(const Tensors& batch);
  /// Plans on this rank alone. It takes a batch or shapes.
  template <class Given>
  Plan plan(Purpose purpose, const Given& given, int64_t micro_batches) {
    const std::scoped_lock lock(mutex_);
    return session_.plan(job_for(purpose), given, {.micro_batches = micro_batches});
  }
  /// Says how many shapes of batch will take turns, so that plans leave room to cache their
  /// programs.
  void expect_programs(int64_t count);
  /// Chooses a pipeline's cuts with the other ranks, unless it has them. `batch` may be empty.
  void settle_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches);
  std::vector<std::string> pipeline_cuts() const;
  Profile profile() const;
  /// Lends the session, and a job for inference that has no outputs yet, to work on this rank
  /// alone.
  void infer(const std::function<void(Session&, Job)>& work);

  /// Splits the job of this purpose into its frozen part and the rest, if that pays for so many
  /// `groups` of samples like `largest`. A whole batch has up to `batch` samples. Returns the bytes
  /// of one such group's results, or 0 if the job stays whole.
  int64_t split(Purpose purpose, const SampleShapes& largest, int64_t groups, int64_t batch);
  /// Returns the stored name and the type of each of one sample's results, if the frozen part runs
  /// on `group` and gives what `batch` needs. Both halves must also fit the budget.
  std::optional<ResultTypes> try_split(Purpose purpose, const SampleShapes& group,
                                       const SampleShapes& batch, int64_t micro_batches);
  /// See prove_padding_idle.
  std::optional<PaddingProof> prove_padding(Purpose purpose, const SampleShapes& shorter,
                                            const SampleShapes& longer);
  /// Returns the results under their stored names.
  Tensors run_frozen_part(Purpose purpose, const Tensors& group);
  /// Returns how often something other than a trained weight has been set or loaded.
  int64_t frozen_changes() const;

  int64_t step_count() const;
  void set_hyperparameters(const Hyperparameters& values, const std::optional<std::string>& group);
  Hyperparameters hyperparameters(const std::string& weight) const;
  /// Whether a skipped step still lowers the loss scale to some purpose.
  bool may_lower_scale() const;
  /// Returns the recipe as it stands now, in JSON.
  std::string recipe() const;
  FitProgress progress() const;
  void set_progress(const FitProgress& progress);
  /// What checkpoints and exports are to record of the data's format, in JSON.
  std::string data_record() const;
  void set_data_record(std::string record);

  Tensor weight(const std::string& name) const;
  void set_weight(const std::string& name, const Tensor& value);
  /// Throws InputError, on all ranks, if training has made a weight infinite or NaN.
  void require_finite_weights() const;
  void save_weights(const std::string& path, const std::vector<std::string>& names);
  void load_weights(const std::string& path, const std::vector<std::string>& names, Match match);
  void save_for_peft(const std::string& folder);
  void export_model(const std::string& path, const std::vector<std::string>& outputs = {});
  void save(const std::string& path);
  bool has_unsaved_steps() const;
  /// Keeps other jobs off a checkpoint for as long as the result is held. Throws InputError if the
  /// file holds anything but this trainer's own past. Only rank 0 makes this call.
  std::shared_ptr<CheckpointLock> claim_checkpoint(const std::string& path);

 private:
  struct SplitJob {
    Job frozen, rest;
    /// The running statistics that training updates.
    std::set<std::string> updated;
  };

  // Their callers hold the mutex.

  const Job& job_for(Purpose purpose) const {
    return purpose == Purpose::train ? training_ : evaluation_;
  }
  void resume(const Model& model);
  void warn_of_findings() const;
  void choose_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches);
  Tensors run(const Job& job, const Tensors& batch, RunOptions options, bool is_filler,
              const std::optional<StoredResults>& stored);
  void note_changes(const std::vector<std::string>& weights);
  std::string current_recipe() const;
  void require_finite_here(std::string_view consequence) const;
  /// Runs `writer` on the first rank, unless a weight is not finite.
  void write(const std::string& path, const UpdatePlan* update,
             const std::function<void()>& writer);

  mutable std::mutex mutex_;
  const TrainerOptions options_;
  const std::shared_ptr<const Ranks> ranks_;
  Session session_;
  const std::vector<std::string> parameters_;
  HostOptimizer optimizer_;
  Job evaluation_, training_;
  /// It is made when evaluate_with_prediction first needs it.
  std::optional<Job> predicting_;
  std::map<Purpose, SplitJob> splits_;
  int64_t frozen_changes_ = 0;
  BatchConsumer consumer_;
  /// It costs an import, so it is made when it is first asked for.
  mutable std::optional<BatchConsumer> open_consumer_;
  BatchCheck check_labels_;
  std::unique_ptr<Profiler> profiler_;
  uint64_t seed_ = 0;
  FitProgress progress_;
  std::string data_record_;
  RunOrigin origin_;
  /// Until the first save needs it, this stands for origin_.model.
  std::optional<ModelFingerprint> model_print_;
  /// The mark of the checkpoint that was resumed, if one was.
  std::string resumed_mark_;
  /// The count of steps at the last save, or else when the model was opened.
  int64_t saved_steps_ = 0;
  /// If it is not empty, it says why the trainer may be read, but neither trained nor saved.
  std::string refusal_;
  /// The marks of the checkpoints that this trainer has opened or written.
  std::set<std::string> own_checkpoints_;
  std::weak_ptr<CheckpointLock> claim_;
};

}  // namespace taut
