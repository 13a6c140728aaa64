#pragma once

#include "session/stepper.hpp"

// How a call of `fit` stands to the run before it.

namespace taut {

/// See Trainer::fit_options.
FitOptions resumed_fit_options(const FitProgress& progress);

/// Returns the record of a run, but for its steps.
FitRun describe_run(const Stepper& trainer, const FitOptions& options, DataFingerprint data);

/// Data is `mended` if only a few samples were changed, added or removed, as after a bad one.
enum class Kinship : uint8_t { same, mended, other };
/// Data of which too little is known counts as the same.
Kinship compare(const DataFingerprint& before, const DataFingerprint& now);

/// Is called when `fit` has no epoch to make. Repeating a finished job does nothing, but that must
/// not pass for doing another job, so this throws InputError unless `now.run` is the `last` one.
void require_same_job(const Stepper& trainer, const FitProgress& now, const FitRun& last);

/// Throws InputError unless early stopping can go on from the best epoch of the `last` call.
void require_same_judging(const FitRun& last, const FitRun& now);

}  // namespace taut
