#pragma once

#include "ir/graph.hpp"

namespace taut {

/// Throws an internal error that names the first fault, unless, here and in every region:
///  - each operand is an earlier result of the same graph;
///  - each node has the types that its type rule gives;
///  - the input nodes are exactly the graph's inputs, and state has unique names;
///  - each update replaces a different piece of state with a value of its type;
///  - regions have no state and no gates.
void verify(const Graph& graph);

}  // namespace taut
