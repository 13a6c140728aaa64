#pragma once

#include "memory/problem.hpp"

namespace taut::memory {

/// Orders the tasks, finds when each buffer is live, lets results take the place of operands that
/// die, and packs what is left into one arena.
Solution solve(const Problem& problem);

}  // namespace taut::memory
