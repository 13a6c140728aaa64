#pragma once

#include <cstdint>

#include "taut/optimizer.hpp"

namespace taut {

/// Throws InputError for a field that is out of range.
void validate(const LRSchedule& schedule);

/// For the step that follows `steps` others. Throws InputError if it needs total_steps.
double lr_factor(const LRSchedule& schedule, int64_t steps);

}  // namespace taut
