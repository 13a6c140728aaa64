#pragma once

#include <functional>

#include "ir/graph.hpp"

// Sequences and optional values exist only while a model is imported. A sequence is a node whose
// operands are its elements. Those who read it take the elements, and leave the node dead.

namespace taut {

struct Sequence {
  static constexpr std::string_view name = "sequence";
  DType dtype = DType::f32;
  /// An optional value that holds nothing. One that holds something is just that thing.
  bool is_absent = false;

  Fields fields() { return {{"dtype", &dtype}, {"is_absent", &is_absent}}; }
  TensorType infer(const Types& elements) const;
  void evaluate(const Evaluation&) const;
};

inline bool is_tensor(Value x) { return !x.defined_by<Sequence>(); }
bool all_tensors(const Values& values);
/// Returns the value's type, or a phrase such as "a sequence of 3 tensors".
std::string describe(Value x);

Value make_sequence(Graph& graph, const Sequence& sequence, const Values& elements);

/// Applies `convert` to a tensor, or to each element of a sequence, which is rebuilt in `graph`.
Value map_tensors(Value x, Graph& graph, const std::function<Value(Value)>& convert);

}  // namespace taut
