#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/trainer_state.hpp"

// Weights and optimizer state that are spread over ranks. All ranks must make each call.

namespace taut {

/// Gives each rank the values that rank 0 has of these weights. It warns of those that differed.
void equalize_weights(TrainerState& trainer, const std::vector<std::string>& names);

/// From a rank that has its current value.
Tensor fetch_weight(const TrainerState& trainer, const std::string& name);

/// Rank 0 runs `write`, for which its session shows all ranks' state as if it were its own. That
/// passes through a file beside `path`, and so takes no memory.
void write_on_first_rank(TrainerState& trainer, const std::string& path, Wanted wanted,
                         const std::function<void()>& write);

}  // namespace taut
