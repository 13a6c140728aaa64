#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// Small f64 graphs, at least one for each primitive. Each is an example of the primitive that
/// makes its first output.
std::vector<Graph> primitive_examples();

}  // namespace taut
