#pragma once

#include <cstdint>

#include "taut/optimizer.hpp"

namespace taut {

/// Throws InputError for a field that is out of range.
void validate(const LRSchedule& schedule);

/// Returns the rate's factor after `steps` steps. Throws InputError if total_steps is missing.
double lr_factor(const LRSchedule& schedule, int64_t steps);

/// Throws InputError if the step of this number, counted from 1, lies past total_steps at a rate of
/// 0.
void require_steps_left(const LRSchedule& schedule, int64_t last_step);

}  // namespace taut
