#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// Returns for each node, by position, whether an output, an update or a gate depends on it.
std::vector<bool> needed_nodes(const Graph& graph);

/// Returns for each node how often its results are an operand, an output, an update or a gate.
std::vector<int> use_counts(const Graph& graph);

/// Returns for each node whether it is, or depends on, an input that passes the test.
std::vector<bool> dependents_of(const Graph& graph, const std::function<bool(Value)>& is_source);

/// Returns for each node whether it depends on both the data and the weights.
std::vector<bool> find_activations(const Graph& graph);

/// Whether the op, or one in its regions at any depth, passes the test.
bool any_within(const Op& op, const std::function<bool(const Op&)>& test);

}  // namespace taut
