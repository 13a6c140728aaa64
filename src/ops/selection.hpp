#pragma once

#include "ir/graph.hpp"

// Primitives that choose elements by their values, and give i64 indices. Where the number of those
// depends on the data, a result has room for the most there can be and is filled up with zeros,
// and the last result is their number, as a scalar.

namespace taut {

/// The k largest or smallest along `axis`, best first. Of equal ones the earlier comes first, and
/// NaN counts as largest.
struct TopIndices {
  static constexpr std::string_view name = "top_indices";
  int axis = 0;
  int64_t k = 0;
  bool largest = true;

  Fields fields() { return {{"axis", &axis}, {"k", &k}, {"largest", &largest}}; }
  TensorType infer(const TensorType& x) const;
  void evaluate(const Evaluation& op) const;
};

/// x -> (row-major positions of the elements that are not zero, count)
struct NonZero {
  static constexpr std::string_view name = "non_zero";

  Types infer(const TensorType& x) const;
  void evaluate(const Evaluation& op) const;
};

/// A matrix -> (where each distinct row first occurs, which of those each row is, how often each
/// occurs, count). The distinct rows ascend if `sorted`, and else keep their order.
struct Unique {
  static constexpr std::string_view name = "unique";
  bool sorted = true;

  Fields fields() { return {{"sorted", &sorted}}; }
  Types infer(const TensorType& x) const;
  void evaluate(const Evaluation& op) const;
};

/// Non-maximum suppression: for each class, takes boxes by falling score, but none that overlaps
/// a taken one by more than a threshold of intersection over union.
///
///   operands   boxes [batch, boxes, 4] by two corners, scores [batch, classes, boxes], that
///              threshold, and one that a score must pass
///   results    rows of (batch, class, box), count
struct SuppressBoxes {
  static constexpr std::string_view name = "suppress_boxes";
  int64_t most_per_class = 0;

  Fields fields() { return {{"most_per_class", &most_per_class}}; }
  Types infer(const TensorType& boxes, const TensorType& scores, const TensorType& max_overlap,
              const TensorType& least_score) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
