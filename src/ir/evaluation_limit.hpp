#pragma once

#include "ir/graph.hpp"

namespace taut {

/// While it lives, it bounds all that this thread's Evaluators do, inside loops too. So a model
/// cannot make its own import take any time or memory. Past the bound, they throw UnsupportedError.
class EvaluationLimit {
 public:
  EvaluationLimit();
  EvaluationLimit(const EvaluationLimit&) = delete;
  EvaluationLimit& operator=(const EvaluationLimit&) = delete;
  ~EvaluationLimit();

  /// Counts the node's cost against the limit. Call it before evaluating the node.
  static void charge(const Node& node);
  /// Counts bytes against the limit. Call it before making anything else of this size.
  static void charge_bytes(double bytes);

 private:
  EvaluationLimit* outer_;
  double nodes_ = 0, bytes_ = 0, products_ = 0;
};

}  // namespace taut
