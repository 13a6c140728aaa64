#include "train/lr_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/errors.hpp"

namespace taut {

using enum LRSchedule::Decay;

void validate(const LRSchedule& schedule) {
  require<InputError>(schedule.total_steps.value_or(INT64_MAX) >= schedule.warmup_steps,
                      "total_steps includes the warm-up, and so must be at least {}",
                      schedule.warmup_steps);
  require<InputError>(schedule.decay != step || schedule.step_size > 0,
                      "a step schedule needs a step_size of at least 1");
  for (const double factor : {schedule.final_factor, schedule.gamma}) {
    require<InputError>(std::isfinite(factor) && factor >= 0,
                        "the schedule's final_factor and gamma must be 0 or more, but one is {}",
                        factor);
  }
}

void require_steps_left(const LRSchedule& schedule, int64_t last_step) {
  const bool falls_to_zero =
      (schedule.decay == linear || schedule.decay == cosine) && schedule.final_factor == 0;
  if (!falls_to_zero || last_step <= schedule.total_steps.value_or(last_step)) return;
  fail<InputError>(
      "the learning rate is 0 after the schedule's total_steps of {}, so step {} would change "
      "nothing\n  hint: raise total_steps or final_factor, or train for fewer steps. Without "
      "total_steps, each run has a curve of its own length.",
      *schedule.total_steps, last_step);
}

double lr_factor(const LRSchedule& schedule, int64_t steps) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  const bool has_end = schedule.decay == linear || schedule.decay == cosine;
  require<InputError>(!has_end || schedule.total_steps,
                      "outside fit, a linear or cosine schedule needs total_steps");
  const int64_t decayed = steps - schedule.warmup_steps;
  if (decayed < 0) return ratio(steps + 1, schedule.warmup_steps);
  if (schedule.decay == step)
    return std::pow(schedule.gamma, std::floor(ratio(decayed, schedule.step_size)));
  if (!has_end) return 1;

  const int64_t length = *schedule.total_steps - schedule.warmup_steps;
  const double done = decayed >= length ? 1 : ratio(decayed, length);
  const double left =
      schedule.decay == linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(schedule.final_factor, 1.0, left);
}

}  // namespace taut
