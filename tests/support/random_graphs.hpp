#pragma once

#include <random>

#include "ir/graph.hpp"

namespace taut {

/// A reshape, transpose, slice or broadcast of `x`, or sometimes `x` itself.
Value random_view(Value x, std::mt19937& random);

/// An f32 graph of views, elementwise ops, reductions, products, joins and gathers, with data,
/// weights that it only reads, and statistics that it updates, often from each other. Its first
/// output is a scalar that depends on most of its nodes. Calls, branches and loops nest up to
/// `depth` deep.
Graph random_graph(uint32_t seed, int depth = 0);

}  // namespace taut
