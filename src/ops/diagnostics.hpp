#pragma once

#include <string>

#include "ir/graph.hpp"

// Primitives with which a model reports to its user. Like any other, they run only if their result
// is needed.

namespace taut {

/// Passes its operand on, and writes it to standard error.
struct Print {
  static constexpr std::string_view name = "print";
  std::string title;
  bool prints_gradient = false;

  Fields fields() { return {{"title", &title}, {"prints_gradient", &prints_gradient}}; }
  TensorType infer(const TensorType& x) const { return x; }
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Refuses the run if its operand, one bool, is true. Otherwise it passes that on.
struct Abort {
  static constexpr std::string_view name = "abort";
  /// The user's name for the node.
  std::string subject;

  Fields fields() { return {{"subject", &subject}}; }
  TensorType infer(const TensorType& condition) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
