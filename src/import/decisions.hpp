#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ir/evaluate.hpp"

namespace taut {

/// Thrown when a shape needs `values`, which a separate program, a *probe*, must compute first.
struct NeedsProbe : std::exception {
  explicit NeedsProbe(Values values) : values(std::move(values)) {}

  Values values;
};

/// A *decision* is where a shape's dependence on floating-point arithmetic ends: a comparison, a
/// cast to an integer, the index of a maximum. Rounding can tip it, so it is taken once, and the
/// graph holds the outcome as a constant. Otherwise a kernel might disagree with the shapes.
class Decisions {
 public:
  /// `probed` holds the results of the probes so far, in order. If it is absent, none is made.
  Decisions(Evaluator& evaluator, std::function<bool(Value)> is_constant,
            std::optional<std::span<const Tensor>> probed)
      : evaluator_(evaluator), is_constant_(std::move(is_constant)), probed_(probed) {}

  /// Fixes the decisions on which the value depends, and tells the evaluator. May throw NeedsProbe.
  void take_for(Value value);
  void make_constant_in(Graph& graph) const;

 private:
  Values open_for(Value value);
  bool is_worth_a_probe(const Values& wanted) const;

  Evaluator& evaluator_;
  std::function<bool(Value)> is_constant_;
  /// The probe results that have not been used yet.
  std::optional<std::span<const Tensor>> probed_;
  int64_t probes_ = 0;
  std::unordered_set<Value> visited_;
  Values taken_;
};

}  // namespace taut
