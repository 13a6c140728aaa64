#pragma once

#include <vector>

#include "memory/problem.hpp"

namespace taut::memory {

/// Lets each result take the place of an operand that its task reads for the last time. Returns, by
/// buffer, the first buffer of the chain that it lies on: itself, if it reuses none.
std::vector<int> share_in_place(const Problem& problem, const std::vector<int>& order);

}  // namespace taut::memory
