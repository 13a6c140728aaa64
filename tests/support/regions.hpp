#pragma once

#include "ops/control_flow.hpp"
#include "support/graphs.hpp"

namespace taut {

inline Region region_of(const Values& operands, const Formula& formula) {
  return std::make_shared<Graph>(graph_of(types_of(operands), formula));
}

/// A constant condition, in the graph of `x`.
inline Value flag(Value x, double truth) { return full(x.graph(), {DType::boolean, {}}, truth); }

inline Values call_of(const Values& operands, const Formula& formula) {
  return call(operands[0].graph(), region_of(operands, formula), operands);
}

inline Values if_of(Value condition, Values operands, const Formula& then,
                    const Formula& otherwise) {
  const If op = {region_of(operands, then), region_of(operands, otherwise)};
  operands.insert(operands.begin(), condition);
  return emit_all(op, operands);
}

/// `limit` is the loop's max_trips; by default, the trip count.
inline Values loop_of(int64_t trips, const Values& carried, const Values& captured,
                      const Formula& body, std::optional<int64_t> limit = {}) {
  Values operands = {constant(carried[0].graph(), Tensor(Shape(), Ints{trips})),
                     flag(carried[0], 1)};
  operands.insert(operands.end(), carried.begin(), carried.end());
  operands.insert(operands.end(), captured.begin(), captured.end());
  return emit_all(Loop{region_of(operands, body), limit.value_or(trips)}, operands);
}

/// The nodes of one primitive, outside the graph's regions.
template <class Primitive>
std::vector<Node*> nodes_of(const Graph& graph) {
  std::vector<Node*> nodes;
  for (const auto& node : graph.nodes()) {
    if (node->op.as<Primitive>()) nodes.push_back(node.get());
  }
  return nodes;
}

/// A function of (condition, x, w) that nests the first `kinds` of branch, loop and call in turn.
/// Both sides of a branch share one region, so a walk that forgets where it has been doubles there.
inline Region nest(int depth, int kinds = 3) {
  const Types types = parse_types("bool[] f32[2] f32[2]");
  if (depth == 0) return std::make_shared<Graph>(graph_of(types, FORMULA(tanh(x[1] * x[2]))));
  const Region inner = nest(depth - 1, kinds);
  const auto trip = [&](const Values& x) {
    return Values{x[1], call(x[0].graph(), inner, {x[3], x[2], x[4]})[0]};
  };
  return std::make_shared<Graph>(graph_of(types, [&](const Values& x) {
    if (depth % kinds == 0) return emit_all(If{inner, inner}, {x[0], x[0], sin(x[1]), x[2]});
    if (depth % kinds == 1) return loop_of(1, {sin(x[1])}, {x[0], x[2]}, trip);
    return call(x[0].graph(), inner, {x[0], sin(x[1]), x[2]});
  }));
}

}  // namespace taut
