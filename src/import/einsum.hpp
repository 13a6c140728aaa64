#pragma once

#include <string_view>

#include "ir/graph.hpp"

namespace taut {

/// NumPy's einsum, as matrix products of two operands at a time.
Value einsum(std::string_view equation, const Values& operands);

}  // namespace taut
