#pragma once

#include "ir/graph.hpp"

namespace taut {

/// Returns the results of the ops that can refuse a run.
Values checks_in(const Graph& graph);

/// Makes every write to state wait until all indices have been checked, all loops have kept to
/// their limits and `loss` is known to be finite, so that a refused step changes nothing.
void add_gate(Graph& graph, Value loss);

}  // namespace taut
