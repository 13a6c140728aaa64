#pragma once

#include <cstdint>
#include <optional>

#include "session/stepper.hpp"

namespace taut {

/// Returns the requested size, if the inputs' declared shapes and the number of micro-batches allow
/// it.
int64_t choose_batch_size(const Stepper& trainer, std::optional<int64_t> requested);

/// Callbacks and other threads may use the trainer between two steps, but not for a second fit.
History run_epochs(Stepper& trainer, const Dataset& data, const FitOptions& options);
History run_epochs(Stepper& trainer, const BatchStream& batches, const FitOptions& options);

}  // namespace taut
