#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// Computes values by the reference evaluation, each at most once and only when it is asked for.
/// The graph may grow meanwhile.
class Evaluator {
 public:
  /// `read_input` is called for each graph input that a requested value depends on.
  explicit Evaluator(std::function<Tensor(Value)> read_input)
      : read_input_(std::move(read_input)) {}

  Tensor operator()(Value value);

  /// Fixes the value to this tensor from now on, whatever its node would give.
  void assume(Value value, Tensor tensor) { assumed_[value] = std::move(tensor); }
  /// Whether the value is already computed or assumed.
  bool knows(Value value) const;

 private:
  const Tensor& known(Value value) const;

  std::function<Tensor(Value)> read_input_;
  std::unordered_map<const Node*, std::vector<Tensor>> results_;
  std::unordered_map<Value, Tensor> assumed_;
};

/// An evaluator for `graph`, with one tensor for each of its inputs.
Evaluator evaluator_for(const Graph& graph, const std::vector<Tensor>& inputs);

/// Computes the graph's outputs. Gates are checked, but updates are not applied.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);

/// These convert between tensors and the operands and results of a reference evaluation.
std::vector<Tensor> borrow_tensors(std::span<const In> operands);
void store_tensors(std::span<const Tensor> tensors, std::span<const Out> results);

/// Runs a graph as the reference evaluation of the op that owns it.
void evaluate_region(const Graph& region, const Evaluation& evaluation);

}  // namespace taut
