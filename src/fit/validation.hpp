#pragma once

#include <optional>

#include "data/feed.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// Adds up the evaluations of an epoch's validation batches, so that each sample counts once.
class ValidationTotals {
 public:
  /// `evaluate` returns what Stepper::evaluate does.
  void add(const Feed::Batch& batch, const std::function<Tensors(const Tensors&)>& evaluate);
  void write_to(EpochReport& report) const;

 private:
  void add(const Tensors& results, int64_t samples, double factor);

  double loss_ = 0, weight_ = 0, right_ = 0;
  std::optional<double> labels_;
};

}  // namespace taut
