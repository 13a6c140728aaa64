#pragma once

#include <functional>

#include "ir/graph.hpp"

// Primitives that own a graph.

namespace taut {

/// Runs `body` on the operands.
struct Call {
  static constexpr std::string_view name = "call";
  Region body;

  Fields fields() { return {{"body", &body}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Runs `body` once for each element, in one pass over memory. The operands have one shape; the
/// body has scalars for them, and holds only Elementwise, Cast and Constant nodes.
struct Map {
  static constexpr std::string_view name = "map";
  Region body;

  Fields fields() { return {{"body", &body}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  /// Spells the body out as nodes of the operands' graph.
  Values expand(const Values& operands) const;
};

/// The sum over all elements of each result of a Map, which is never stored.
struct MapSum {
  static constexpr std::string_view name = "map_sum";
  Region body;

  Fields fields() { return {{"body", &body}}; }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

/// Runs `body`, which is one product or convolution in f32, on operands of a 16-bit type.
struct Mixed {
  static constexpr std::string_view name = "mixed";
  Region body;

  Fields fields() { return {{"body", &body}}; }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

/// A Map that takes the first result of one op while that is still in the cache.
///
///   operands  those of `head`, and then the Map's but for its first, which is head's result
///   results   the Map's, which have `shape`, and then the others of `head`
struct Fused {
  static constexpr std::string_view name = "fused";
  Region head, body;
  Shape shape;

  Fields fields() { return {{"shape", &shape}, {"head", &head}, {"body", &body}}; }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

/// Returns a region that holds only this node's op, on inputs of its operands' types.
Region region_of(const Node& node);
inline const Node& only_node(const Region& region) { return *region->nodes().back(); }

/// The reference evaluation of an op that `formula` spells out in other primitives.
void evaluate_as(const Evaluation& op, const std::function<Values(const Values&)>& formula);

/// Returns the body's result types. Throws unless it takes operands of these types.
Types result_types(const Region& body, const Types& operands);

/// Whether the op is a Call, an If or a Loop, whose regions are programs on whole tensors.
bool runs_subgraphs(const Op& op);

Values call(Graph& graph, const Region& body, const Values& operands);

/// Traces `formula` on one element of each operand, to make the body of a Map or a MapSum.
Region scalar_body(const Values& operands, const std::function<Values(const Values&)>& formula);

}  // namespace taut
