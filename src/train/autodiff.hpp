#pragma once

#include "ir/backward.hpp"

namespace taut {

/// Appends the backward pass to the graph, and returns the gradient of the scalar `loss` with
/// respect to each of `variables`: null for one that the loss does not depend on. Variables may be
/// any floating-point values, also ones that depend on each other.
///
/// A Call, If or Loop on the way gains results: what its backward pass reads from inside it. With
/// `checkpoints_loops`, a Loop saves only what it carries, and its backward pass makes each trip
/// again.
Gradients differentiate(Value loss, const Values& variables, bool checkpoints_loops = false);

/// Splits a region into its forward and backward passes, as a Loop's gradient does for its body.
Split split_region(const Graph& region, const SplitRequest& request, bool checkpoints_loops);

}  // namespace taut
