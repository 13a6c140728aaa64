#include "fit/metrics.hpp"

#include <cmath>
#include <utility>

#include "base/elements.hpp"
#include "train/objective.hpp"

namespace taut {

PredictionMetrics::PredictionMetrics(Loss loss) : loss_(std::move(loss)) {}

bool PredictionMetrics::applies_to(size_t truth_rank) const {
  // The scores of every position of a text would take more memory than the step that trains them.
  return has_real_target(loss_) || (std::holds_alternative<CrossEntropy>(loss_) && truth_rank == 1);
}

void PredictionMetrics::count(int64_t predicted, int64_t label) {
  ++classes_[predicted].predicted;
  ++classes_[label].present;
  classes_[label].right += predicted == label;
  ++terms_;
}

void PredictionMetrics::add(const Tensor& prediction, const Tensor& truth, int64_t samples,
                            double threshold) {
  if (truth.size() == 0) return;
  const Elements scores(prediction), wanted(truth);
  const int64_t rows = truth.shape().empty() ? samples : truth.shape()[0];
  if (const auto* loss = std::get_if<CrossEntropy>(&loss_)) {
    const int64_t classes = prediction.size() / rows;
    const bool is_transposed = loss->axis == 0 || loss->axis == -2;
    for (int64_t row = 0; row < samples; ++row) {
      const auto score = [&](int64_t i) {
        return scores.real(is_transposed ? i * rows + row : row * classes + i);
      };
      int64_t best = 0;
      for (int64_t i = 1; i < classes; ++i) best = score(i) > score(best) ? i : best;
      if (wanted.integer(row) != loss->ignore_index) count(best, wanted.integer(row));
    }
    return;
  }
  const bool is_binary = std::holds_alternative<BinaryCrossEntropy>(loss_);
  for (int64_t i = 0, end = truth.size() * samples / rows; i < end; ++i) {
    if (is_binary) {
      count(scores.real(i) > threshold, wanted.real(i) > 0.5);
    } else {
      absolute_error_ += std::abs(scores.real(i) - wanted.real(i));
      ++terms_;
    }
  }
}

void PredictionMetrics::write_to(std::map<std::string, double>& metrics) const {
  if (terms_ == 0) return;
  if (classes_.empty()) {
    metrics["mae"] = absolute_error_ / static_cast<double>(terms_);
    return;
  }
  double f1 = 0, right = 0;
  for (const auto& [label, own] : classes_) {
    f1 += 2 * static_cast<double>(own.right) / static_cast<double>(own.predicted + own.present);
    right += static_cast<double>(own.right);
  }
  metrics["f1"] = f1 / static_cast<double>(classes_.size());
  metrics.emplace("accuracy", right / static_cast<double>(terms_));
}

}  // namespace taut
