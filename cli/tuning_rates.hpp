#pragma once

#include "taut/options.hpp"

namespace taut::cli {

/// Replaces Adam's default rate, which would ruin a pretrained network within an epoch. Adapters
/// and a new head start from nothing, and so get a higher rate than the pretrained weights.
void use_tuning_rates(TrainerOptions& options);

}  // namespace taut::cli
