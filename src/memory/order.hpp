#pragma once

#include <vector>

#include "memory/problem.hpp"

namespace taut::memory {

/// An order that respects all dependencies. Tasks keep their given order, except that one runs as
/// soon as it can if it frees about as much as it allocates. That is what moves each weight's
/// update to just after its gradient. An urgent task always does so, and a patient one never.
std::vector<int> choose_order(const Problem& problem);

}  // namespace taut::memory
