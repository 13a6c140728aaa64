#pragma once

#include "backend/backend.hpp"
#include "ir/graph.hpp"
#include "runtime/program.hpp"

namespace taut {

/// Lowers a graph, plans its memory, proves the plan right and fixes every operand's place. It
/// allocates the constants, but neither the arena nor any state.
Program assemble(const Graph& graph, Backend& backend);

}  // namespace taut
