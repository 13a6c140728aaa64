#pragma once

#include "memory/module.hpp"

namespace taut::memory {

/// Deletes the ops whose results nobody needs, across calls and trips of loops, and the inputs,
/// outputs and carried values that this leaves unused. What one site of a graph needs stays for
/// all.
///
/// Expects: no call has modified inputs yet.
void remove_dead_ops(Module& module);

}  // namespace taut::memory
