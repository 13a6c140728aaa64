#pragma once

#include "kernels/matching.hpp"

namespace taut {

/// Assembles the graph as it is, for the GPU or for the simulator in its place.
Runner gpu_runner(const Graph& graph);

}  // namespace taut
