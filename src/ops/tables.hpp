#pragma once

#include <cstdint>

#include "ir/graph.hpp"

// A few bytes of a model can ask for a size of any length. So whatever is spelled out in proportion
// to a size, while a graph is built, passes through one of these first. They throw UnsupportedError
// if it is too much, alone or together with all else under the EvaluationLimit.

namespace taut {

/// The number of elements, for a constant that is about to be filled in.
int64_t table_size(const Shape& shape);

/// `count`, for an op that is about to be cut into so many parts, each with nodes of its own.
int64_t part_count(int64_t count);

/// 0, 1, ..., count - 1
Value iota(Graph& graph, int64_t count, DType dtype = DType::i64);

}  // namespace taut
