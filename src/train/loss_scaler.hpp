#pragma once

#include "formats/manifest.hpp"
#include "taut/precision.hpp"

namespace taut {

/// Throws InputError for a field that is out of range.
LossScaleState initial_state(const LossScale& rule);

/// Describes one step's gradients. The counts are only for a HistogramLossScale.
struct GradientReport {
  bool overflowed = false;
  double tracked = 0;
  double large = 0;
};

void adapt(const LossScale& rule, const GradientReport& step, LossScaleState& state);

}  // namespace taut
