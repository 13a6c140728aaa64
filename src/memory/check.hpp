#pragma once

#include "memory/planner.hpp"

namespace taut::memory {

/// Proves a layout right, or throws an internal error that names the tensor at fault. It shares no
/// reasoning with the planner. It plays the parts through, with both branches of each If and two
/// trips of each loop, and keeps two accounts: which value each tensor should hold, if every copy
/// were real, and which value lies at each address. Every read must find the two equal.
///
/// So no two live tensors overlap, no result lies over an operand other than the one it modifies,
/// and no shared tensor is changed behind a reader's back. All are aligned and inside the arena.
void check(const Module& module, const std::vector<Parts>& parts, const Layout& layout);

}  // namespace taut::memory
