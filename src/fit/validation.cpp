#include "fit/validation.hpp"

#include <algorithm>
#include <cmath>

#include "train/step.hpp"

namespace taut {

void ValidationTotals::add(const Feed::Batch& batch,
                           const std::function<Tensors(const Tensors&)>& evaluate) {
  const int64_t whole = batch.size + batch.copies;
  add(evaluate(batch.tensors), whole, 1);
  if (batch.copies == 0) return;
  // In evaluation mode each sample adds its own term to the totals. So a batch of nothing but
  // copies shows what to take off for them, whatever the loss is and even if the model computes it.
  add(evaluate(batch.only_copies), whole,
      -static_cast<double>(batch.copies) / static_cast<double>(whole));
}

void ValidationTotals::add(const Tensors& results, int64_t samples, double factor) {
  const double weight = results.contains(port::loss_weight) ? results.at(port::loss_weight).item()
                                                            : static_cast<double>(samples);
  loss_ += factor * weight * results.at("loss").item();
  weight_ += factor * weight;
  if (!results.contains(port::label_count)) return;
  right_ += factor * results.at(port::right_count).item();
  labels_ = labels_.value_or(0) + factor * results.at(port::label_count).item();
}

void ValidationTotals::write_to(EpochReport& report) const {
  report.validation_loss = weight_ == 0 ? 0 : loss_ / weight_;
  // Both are whole numbers, but for the rounding of a factor.
  if (labels_)
    report.validation_accuracy = std::round(right_) / std::max(std::round(*labels_), 1.0);
}

}  // namespace taut
