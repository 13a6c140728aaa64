#pragma once

#include <functional>

#include "base/dense_map.hpp"
#include "ir/graph.hpp"

namespace taut {

/// Visits each node, producers first, with its operands already replaced. The rule returns values
/// to stand for the node's results, or none to keep it. What it emits lands right after the node,
/// takes its origin and is not visited. Replaced nodes stay for remove_dead_code. Returns whether
/// anything was replaced.
bool rewrite_nodes(Graph& graph, const std::function<Values(Node&)>& rule);

/// Does rewrite_nodes for the nodes of one primitive with one result. rule(primitive, result)
/// returns the replacement, or null.
template <class Primitive, class Rule>
bool rewrite(Graph& graph, Rule rule) {
  if (!graph.may_have<Primitive>()) return false;
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    const auto* primitive = node.op.as<Primitive>();
    const Value replacement = primitive ? rule(*primitive, node.result()) : Value();
    return replacement ? Values{replacement} : Values{};
  });
}

using Replacements = DenseMap<Value, Value>;

/// Redirects all readers of each key to its value, and restores the order of the nodes.
void replace_values(Graph& graph, const Replacements& replacements);

/// Copies the nodes of `region` into `graph`, with `arguments` for its inputs, and returns what
/// stands for its outputs. `copy`, if given, makes each node's copy from its new operands.
Values inline_region(Graph& graph, const Graph& region, const Values& arguments,
                     const std::function<Values(const Node&, const Values&)>& copy = {});

/// Returns a graph of the same name that computes `results` from `inputs`, which may be any
/// distinct values of `source`. It holds copies of the nodes between them.
Graph extract(const Graph& source, const Values& inputs, const Values& results);

/// Copies a graph with its state, updates and gates.
Graph copy_of(const Graph& graph);

/// Copies a region without its dead code, for a pass to change.
Graph editable_copy(const Graph& region);

/// Adds an input with the type and the name of each of `models`.
Values add_inputs_like(Graph& graph, const Values& models);

/// Gives the graph these outputs, and closes it to changes.
Region finish_region(Graph graph, const Values& results);

/// Moves each node that follows one of its readers to just before the first of them.
void restore_order(Graph& graph);

}  // namespace taut
