#pragma once

#include "ops/softmax.hpp"

namespace taut::cpu {

/// Takes the softmax of one row. y may be x.
void guarded_softmax(Softmax::Guard guard, const float* x, int64_t columns, float* y);

}  // namespace taut::cpu
