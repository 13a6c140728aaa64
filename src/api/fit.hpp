#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "taut/trainer.hpp"

namespace taut {

/// What the training loop needs of a trainer.
struct FitTarget {
  std::vector<TensorInfo> inputs;
  std::function<Tensors(const Tensors&)> step;
  /// With the label count among its results, if the loss has labels.
  std::function<Tensors(const Tensors&)> evaluate;
  /// Throws what `evaluate` would for a batch of these shapes.
  std::function<void(const Tensors&)> check_evaluation;
  /// A permutation of this many samples; a new one at each call.
  std::function<std::vector<int64_t>(int64_t)> next_order;
};

/// The requested size, if the inputs' declared shapes allow it.
int64_t choose_batch_size(const std::vector<TensorInfo>& inputs, std::optional<int64_t> requested);

std::vector<EpochReport> run_epochs(const FitTarget& target, const Dataset& data,
                                    const FitOptions& options);

/// A permutation that depends on nothing but its arguments, on any platform.
std::vector<int64_t> shuffled_order(int64_t count, uint64_t seed, uint64_t epoch);

}  // namespace taut
