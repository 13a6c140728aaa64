#pragma once

#include <cstdint>
#include <optional>

#include "session/stepper.hpp"

namespace taut {

/// Returns the requested size, if the inputs' declared shapes and the number of micro-batches allow
/// it.
int64_t choose_batch_size(const Stepper& trainer, std::optional<int64_t> requested);

/// Returns the default size, or a smaller one if the data holds token ids. A text takes far more
/// memory than a row of features, and one that is learnt token by token has many labels.
int64_t batch_size_for_texts(const Stepper& trainer, const Dataset& data);

/// An array of the declared size beside longer ones goes to each batch whole, so that size stays.
const BatchConsumer& consumer_of(const Stepper& trainer, const Dataset& data);

/// Callbacks and other threads may use the trainer between two steps, but not for a second fit.
History run_epochs(Stepper& trainer, const Dataset& data, const FitOptions& options);
History run_epochs(Stepper& trainer, const BatchStream& batches, const FitOptions& options);

}  // namespace taut
