#pragma once

#include <functional>

#include "backend/backend.hpp"
#include "ir/graph.hpp"
#include "runtime/program.hpp"

namespace taut {

/// The program that recomputes and slices least and has at most `budget` bytes, or else the
/// smallest one. `finish` takes a copy of the graph through the remaining passes.
///
/// Which programs it tries first does not depend on the budget. So the size of the smallest is a
/// budget that works.
Program fit_to_budget(const Graph& graph, int64_t budget, Backend& backend,
                      const std::function<Program(Graph)>& finish);

}  // namespace taut
