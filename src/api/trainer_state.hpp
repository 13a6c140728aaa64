#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/optimization.hpp"
#include "api/session.hpp"
#include "train/step.hpp"

namespace taut {

/// What lies behind a Trainer. Its callers hold `turn`.
struct TrainerState {
  TrainerState(const Model& model, const TrainerOptions& options);

  /// `last_step` stands in for a schedule's total_steps.
  Tensors run_step(const Tensors& batch, int64_t micro_batches, std::optional<int64_t> last_step);
  /// With the loss's weight and the counts of labels among its results.
  Tensors run_evaluation(const Tensors& batch, int64_t micro_batches);
  void save(const std::string& path) const;

  std::mutex turn;
  Session session;
  std::vector<std::string> parameters;
  Optimization optimization;
  Recipe recipe;
  Routine step;
  Routine evaluation;
  int64_t accumulate;
  uint64_t seed = 0;
  FitPosition position;
  /// Until it has warned once.
  bool doubts_log_probabilities = false;
};

}  // namespace taut
