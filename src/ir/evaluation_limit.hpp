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

  /// Before the node is evaluated.
  static void charge(const Node& node);
  /// Before anything else of this size is made.
  static void charge_bytes(double bytes);

 private:
  EvaluationLimit* outer_;
  double nodes_ = 0, bytes_ = 0, products_ = 0;
};

}  // namespace taut
