#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/optimization.hpp"
#include "api/session.hpp"
#include "train/step.hpp"

namespace taut {

/// What a file is to hold.
enum class Wanted : uint8_t { weights, all_state };

/// What lies behind a Trainer. Its callers hold `turn`.
struct TrainerState {
  TrainerState(const Model& model, const TrainerOptions& options, Team team);

  /// `last_step` stands in for a schedule's total_steps. A batch that `is_filler` counts for
  /// nothing: it is run only so that this rank takes part.
  Tensors run_step(const Tensors& batch, int64_t micro_batches, std::optional<int64_t> last_step,
                   bool is_filler = false);
  /// With the loss's weight and the counts of labels among its results.
  Tensors run_evaluation(const Tensors& batch, int64_t micro_batches, bool is_filler = false);
  /// Chooses a pipeline's cuts with the other ranks, unless it has them. `batch` may be empty.
  void settle_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches);
  /// Runs `writer` on the first rank, unless ruined weights would replace a file.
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

 private:
  Tensors run(Routine& routine, const Tensors& batch, RunOptions options, bool is_filler);
  void watch_cuts();
};

}  // namespace taut
