#pragma once

#include "passes/passes.hpp"

namespace taut {

/// The values to recompute and to keep. None is a view, and `kept` wins over `dropped`.
struct MarkedValues {
  Values dropped, kept;
};

/// Turns marks into values. The forward pass is taken to end at the position `forward_end`.
MarkedValues resolve_marks(const Graph& graph, const Marks& marks, size_t forward_end);

}  // namespace taut
