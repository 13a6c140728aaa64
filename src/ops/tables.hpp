#pragma once

#include <cstdint>

#include "ir/graph.hpp"

// A few bytes of a model can ask for a size of any length. So whatever is spelled out in proportion
// to a size, while a graph is built, passes through one of these first. They throw UnsupportedError
// if it is too much, alone or together with all else under the EvaluationLimit.

namespace taut {

/// Checks the size of a constant that is about to be filled in, and returns its element count.
int64_t table_size(const Shape& shape);

/// Checks the number of parts into which an op is about to be expanded, and returns it.
int64_t part_count(int64_t count);

/// Returns the constant 0, 1, ..., count - 1.
Value iota(Graph& graph, int64_t count, DType dtype = DType::i64);

}  // namespace taut
