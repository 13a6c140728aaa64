#pragma once

#include <cstdint>
#include <optional>

#include "ir/graph.hpp"

// Classification losses as functions over primitives, for ONNX's loss ops and Taut's own.

namespace taut {

struct LabelOptions {
  /// The axis of the scores that holds the classes. The labels have the other axes.
  int axis = 1;
  std::optional<int64_t> ignore_index;
  /// This has one weight for each class, or is null.
  Value class_weights;
  /// The share of each label that is spread evenly over all classes.
  double smoothing = 0;
};

/// These values are shaped like the labels, and are 0 where a label is ignored.
struct LabelLosses {
  /// The losses are already multiplied by the weights.
  Value losses;
  Value weights;
  /// Whether a label is not ignored.
  Value counts;

  Value total() const;
  /// Returns the weighted mean, or 0 if every label is ignored.
  Value mean() const;
};

/// Returns total / weight, or 0 if both are 0.
Value mean_or_zero(Value total, Value weight);

LabelLosses negative_log_likelihood(Value log_probabilities, Value labels,
                                    const LabelOptions& options);
LabelLosses cross_entropy(Value logits, Value labels, const LabelOptions& options);

}  // namespace taut
