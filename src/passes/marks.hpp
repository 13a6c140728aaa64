#pragma once

#include "passes/passes.hpp"

namespace taut {

/// None is a view. What is kept is never computed again, even if it is among the dropped.
struct MarkedValues {
  Values dropped, kept;
};

/// The forward pass is taken to end at the node at `forward_end`.
MarkedValues resolve_marks(const Graph& graph, const Marks& marks, size_t forward_end);

}  // namespace taut
