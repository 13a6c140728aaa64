#pragma once

#include "backend/backend.hpp"
#include "ir/graph.hpp"
#include "runtime/program.hpp"
#include "taut/experimental.hpp"

namespace taut {

/// Lowers a graph, outlines it, plans its memory, proves the plan right and fixes every operand's
/// place. It allocates the constants, but neither the arena nor any state.
Program assemble(const Graph& graph, Backend& backend,
                 const experimental::CompilerOptions& options = {});

}  // namespace taut
