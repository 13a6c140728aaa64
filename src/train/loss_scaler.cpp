#include "train/loss_scaler.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"

namespace taut {
namespace {

/// The scale stays where it and its inverse are normal f32 numbers, with room for a gradient.
constexpr double largest_scale = 0x1p60;

void rescale(LossScaleState& state, double factor) {
  state = {std::clamp(state.scale * factor, 1 / largest_scale, largest_scale)};
}

}  // namespace

LossScaleState initial_state(const LossScale& rule) {
  double scale = 0;
  int64_t steps = 0;
  if (const auto* automatic = std::get_if<AutomaticLossScale>(&rule)) {
    scale = automatic->initial;
  } else if (const auto* histogram = std::get_if<HistogramLossScale>(&rule)) {
    for (const double share : {histogram->bin_edge, histogram->threshold}) {
      require<InputError>(0 <= share && share <= 1,
                          "bin_edge and threshold must be from 0 to 1, but one is {}", share);
    }
    scale = histogram->initial;
    // As in PopART, the first step ends a period.
    steps = histogram->update_period - 1;
  } else {
    scale = std::get<double>(rule);
  }
  require<InputError>(1 / largest_scale <= scale && scale <= largest_scale,
                      "the loss scale must be from 2^-60 to 2^60, but is {}", scale);
  return {scale, steps};
}

void adapt(const LossScale& rule, const GradientReport& step, LossScaleState& state) {
  if (std::holds_alternative<double>(rule)) return;
  if (step.overflowed) return rescale(state, 0.5);
  ++state.steps;
  if (const auto* automatic = std::get_if<AutomaticLossScale>(&rule)) {
    if (state.steps >= automatic->growth_interval) rescale(state, 2);
    return;
  }
  const auto& histogram = std::get<HistogramLossScale>(rule);
  state.tracked += step.tracked;
  state.large += step.large;
  if (state.steps < histogram.update_period) return;
  rescale(state, state.large > histogram.threshold * state.tracked ? 0.5 : 2);
}

}  // namespace taut
