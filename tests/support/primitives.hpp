#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// One op for each name in the text form, among those that do nothing but compute their results.
const std::vector<Op>& all_primitives();

/// Reads what `print` writes. `primitives` holds one op for each name that may occur; attributes
/// that the text leaves out keep that op's values. Throws a ModelError that gives the line.
Graph parse(std::string_view text, std::span<const Op> primitives);

/// Reads the text form of ir/text.hpp: all_primitives, the diagnostics and the ops between ranks.
/// A CustomCall cannot be read, since its kernel is not in the text.
Graph parse(std::string_view text);

}  // namespace taut
