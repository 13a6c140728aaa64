#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// One op for each name in the text form.
const std::vector<Op>& all_primitives();

/// Reads the text form of ir/text.hpp.
Graph parse(std::string_view text);

}  // namespace taut
