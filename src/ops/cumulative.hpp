#pragma once

#include "ir/graph.hpp"
#include "ops/reduce.hpp"

namespace taut {

/// The reduction of each prefix along `axis`, its last element included. `kind` is not max or min.
struct Cumulative {
  Reduction kind = Reduction::sum;
  int axis = 0;

  std::string_view name() const;
  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (terms, factors) -> y, with y[i] = terms[i] + factors[i + 1] * y[i + 1] along `axis`. It carries
/// gradients back through a Cumulative without dividing.
struct BackwardRecurrence {
  static constexpr std::string_view name = "backward_recurrence";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& terms, const TensorType& factors) const;
  void evaluate(const Evaluation& op) const;
};

/// Moves each element one place along `axis`, and puts `first` in front.
Value shifted(Value x, int axis, double first);

}  // namespace taut
