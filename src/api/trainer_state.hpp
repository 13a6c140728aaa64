#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/checkpoint_lock.hpp"
#include "api/optimization.hpp"
#include "api/session.hpp"
#include "train/step.hpp"

namespace taut {

/// What a file is to hold.
enum class Wanted : uint8_t { weights, all_state };

/// What lies behind a Trainer. Its callers hold `turn`.
struct TrainerState {
  TrainerState(const Model& model, const TrainerOptions& options, Team team);

  /// `last_step` is the count of steps at which the run will end. A batch that `is_filler` counts
  /// for nothing: it is run only so that this rank takes part.
  Tensors run_step(const Tensors& batch, int64_t micro_batches, std::optional<int64_t> last_step,
                   bool is_filler = false);
  /// With the loss's weight and the counts of labels among its results.
  Tensors run_evaluation(const Tensors& batch, int64_t micro_batches, bool is_filler = false);
  /// Chooses a pipeline's cuts with the other ranks, unless it has them. `batch` may be empty.
  void settle_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches);
  /// Throws InputError, on all ranks, if training has made a weight infinite or NaN.
  void require_finite_weights() const;
  /// Returns the recipe as it stands now, in JSON.
  std::string current_recipe() const;
  /// See Trainer::fit_options.
  FitOptions resumed_fit_options() const;
  /// Runs `writer` on the first rank, unless a weight is not finite.
  void write(const std::string& path, Wanted wanted, const std::function<void()>& writer);
  void save(const std::string& path);
  void export_model(const std::string& path);

  std::mutex turn;
  /// Not under `turn`, which a `fit` lets go of between its steps.
  std::atomic<bool> is_fitting = false;
  Session session;
  std::vector<std::string> parameters;
  Optimization optimization;
  Recipe recipe;
  Routine step;
  Routine evaluation;
  int64_t accumulate;
  uint64_t seed = 0;
  FitPosition position;
  std::optional<BestEpoch> best_epoch;
  FitRun run;
  /// Whether `run` is still the checkpoint's.
  bool follows_checkpoint = false;
  /// The marks of the checkpoints that this trainer has opened or written.
  std::set<std::string> own_checkpoints;
  /// Held while `fit` has a checkpoint.
  std::unique_ptr<CheckpointLock> checkpoint_lock;

 private:
  Tensors run_routine(Routine& routine, const Tensors& batch, RunOptions options, bool is_filler);
  void watch_cuts();
  /// Throws InputError if this rank has a weight that training has made infinite or NaN.
  void require_finite_here(std::string_view consequence) const;

  TrainerOptions options_;
  /// See Manifest.
  std::string origin_;
};

}  // namespace taut
