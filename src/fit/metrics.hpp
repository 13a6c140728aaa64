#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "taut/loss.hpp"
#include "taut/tensor.hpp"

namespace taut {

/// Adds up the metrics that need each sample's prediction, over the batches of a data set.
class PredictionMetrics {
 public:
  explicit PredictionMetrics(Loss loss);

  /// Whether there are any for this loss and for labels of this rank.
  bool applies_to(size_t truth_rank) const;
  /// Only the first `samples` rows count, since copies may fill the batch. `threshold` is the score
  /// above which a binary prediction is positive.
  void add(const Tensor& prediction, const Tensor& truth, int64_t samples, double threshold);
  /// Adds "mae", or "f1" as the mean over the classes that occur, and a binary loss's "accuracy".
  void write_to(std::map<std::string, double>& metrics) const;

 private:
  struct Counts {
    int64_t right = 0, predicted = 0, present = 0;
  };

  void count(int64_t predicted, int64_t label);

  Loss loss_;
  std::map<int64_t, Counts> classes_;
  double absolute_error_ = 0;
  int64_t terms_ = 0;
};

}  // namespace taut
