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

/// Throws unless the body takes operands of these types.
Types result_types(const Region& body, const Types& operands);

/// Whether the op is a Call, an If or a Loop, whose regions are programs on whole tensors.
bool runs_subgraphs(const Op& op);

Values call(Graph& graph, const Region& body, const Values& operands);

/// A Map for operands of these element types, whose body is what `formula` makes of scalars.
Map make_map(const Values& operands, const std::function<Values(const Values&)>& formula);
/// The operands are broadcast together.
Values map_elements(const Map& map, const Values& operands);
inline Values map_elements(const Values& operands,
                           const std::function<Values(const Values&)>& formula) {
  return map_elements(make_map(operands, formula), operands);
}

}  // namespace taut
