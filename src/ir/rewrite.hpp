#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace taut {

/// Visits each node, producers first, with its operands already replaced. The rule returns values
/// to stand for the node's results, or none to keep it. What it emits lands right after the node,
/// takes its origin and is not visited. Replaced nodes stay for remove_dead_code. Returns whether
/// anything was replaced.
bool rewrite_nodes(Graph& graph, const std::function<Values(Node&)>& rule);

/// The same for the nodes of one primitive with one result: rule(primitive, result) returns the
/// replacement, or null.
template <class Primitive, class Rule>
bool rewrite(Graph& graph, Rule rule) {
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    const auto* primitive = node.op.as<Primitive>();
    const Value replacement = primitive ? rule(*primitive, node.result()) : Value();
    return replacement ? Values{replacement} : Values{};
  });
}

/// Copies the nodes of `region` into `graph`, with `arguments` for its inputs, and returns what
/// stands for its outputs. `copy`, if given, makes each node's copy from its new operands.
Values inline_region(Graph& graph, const Graph& region, const Values& arguments,
                     const std::function<Values(const Node&, const Values&)>& copy = {});

}  // namespace taut
