#pragma once

#include <string>

#include "api/trainer_state.hpp"
#include "runtime/meeting.hpp"

// What ranks compare at their meetings, in words that an error can show.

namespace taut {

/// What the ranks' trainers must have in common.
Statement describe_job(const TrainerState& trainer, const TrainerOptions& options);
/// Such as "x f32[8,784], labels i64[8], fingerprint 1f03...".
std::string describe_arrays(const Tensors& arrays);
std::string fingerprint_of(int64_t digest);

}  // namespace taut
