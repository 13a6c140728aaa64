#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "api/trainer_state.hpp"

namespace taut {

/// The requested size, if the inputs' declared shapes and the number of micro-batches allow it.
int64_t choose_batch_size(const TrainerState& trainer, std::optional<int64_t> requested);

/// Takes the trainer's turn for each step, and never holds it during a callback.
std::vector<EpochReport> run_epochs(TrainerState& trainer, const Dataset& data,
                                    const FitOptions& options);
std::vector<EpochReport> run_epochs(TrainerState& trainer, const BatchStream& batches,
                                    const FitOptions& options);

}  // namespace taut
