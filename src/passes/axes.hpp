#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"

// For the passes that compute only some entries along an axis.

namespace taut {

/// Stands for an operand of which each entry needs all.
inline constexpr int whole = -1;
using Axes = std::vector<int>;

/// For each operand, the axis that goes with this one of y. Nothing if the op mixes its entries.
std::optional<Axes> operand_axes(Value y, int axis);

/// A copy of y's node for other operands, from which it makes the shape `shape` in y's place.
Node& rebuild_for(Value y, const Shape& shape, const Values& operands);

}  // namespace taut
