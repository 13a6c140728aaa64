#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"

// These helpers serve the passes that compute only some entries along an axis.

namespace taut {

/// Stands in for the axis of an operand that every entry of the result needs whole.
inline constexpr int whole = -1;
using Axes = std::vector<int>;

/// Returns each operand's axis that matches this axis of y, or nothing if the op mixes along it.
std::optional<Axes> operand_axes(Value y, int axis);

/// Returns the op with `shape` for its result's, if it names one.
Op with_shape(const Op& op, const Shape& shape);

/// Adds a copy of y's node that reads `operands`, and whose result has `shape` in y's place.
Node& rebuild_for(Value y, const Shape& shape, const Values& operands);

}  // namespace taut
