#pragma once

#include <cstddef>
#include <optional>

#include "ir/backward.hpp"

namespace taut {

/// Separates the passes of `joint`, a region to which its backward pass has been appended. `seeds`
/// holds for each output the added input that is its gradient, and `gradients` holds for each of
/// the region's own inputs its gradient; either is null where there is none.
///
/// A forward value that the backward pass reads becomes a residual, unless it costs less to make it
/// again: a constant, a view, or in a loop's body (see SplitRequest) what depends only on captured
/// values, and rows gathered from those. With `checkpoints_loops`, all of a loop's body is made
/// again.
Split cut_in_two(const Graph& joint, const Values& seeds, const Gradients& gradients,
                 std::optional<size_t> first_captured, bool checkpoints_loops);

}  // namespace taut
