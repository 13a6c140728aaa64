#pragma once

#include "memory/module.hpp"

namespace taut::memory {

/// Replaces repeated sequences of kernels by calls of one new graph. Two sequences repeat if their
/// codes, contexts and wiring are the same. What a sequence changes in place, such as a layer's
/// weights, becomes a modified input at the sites that still need it.
///
/// A sequence is outlined if the value of its kernels, times the copies saved, reaches `threshold`;
/// a negative one outlines even single kernels. The kernels run in the same order afterwards.
void outline(Module& module, double threshold);

}  // namespace taut::memory
