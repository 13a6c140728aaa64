#pragma once

#include <optional>
#include <vector>

#include "passes/axes.hpp"

// These helpers follow a division of a batch into `count` equal slices back through a graph.

namespace taut {

/// Entry i of the axis belongs to the slice (i / run) % count.
struct Cut {
  int axis = whole;
  int64_t run = 1;
};
using Cuts = std::vector<Cut>;

/// Returns the cut of each operand that matches this cut of y, or nothing if the op mixes slices.
std::optional<Cuts> operand_cuts(Value y, Cut cut, int64_t count);

/// Returns the shape of one slice of x.
Shape sliced_shape(Value x, Cut cut, int64_t count);

}  // namespace taut
