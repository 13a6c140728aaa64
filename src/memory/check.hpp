#pragma once

#include "memory/problem.hpp"

namespace taut::memory {

/// Proves a solution right, or throws an internal error that names the buffers at fault. It shares
/// no code with the planner: it plays the tasks through, and tracks whose bytes lie where.
///
/// Each task runs once, after those it waits for. Every buffer is aligned and inside the arena,
/// and is still whole whenever it is read and, for an output, at the end. A task's results overlap
/// neither each other nor its operands, except by one of its reuses.
void check(const Problem& problem, const Solution& solution);

}  // namespace taut::memory
