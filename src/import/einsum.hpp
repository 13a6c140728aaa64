#pragma once

#include <string_view>

#include "ir/graph.hpp"

namespace taut {

/// NumPy's einsum, as matrix products from left to right.
Value einsum(std::string_view equation, const Values& operands);

}  // namespace taut
