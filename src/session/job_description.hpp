#pragma once

#include <string>

#include "compile/compile.hpp"
#include "ranks/consensus.hpp"
#include "taut/trainer.hpp"

// What ranks must agree on, in words that an error can show.

namespace taut {

/// Returns what the ranks' trainers must have in common.
RankReport describe_job(const PreparedModel& source, const Job& job, const TrainerOptions& options,
                        int64_t steps, uint64_t seed);
/// Returns the hyperparameters and the loss scale of a step.
RankReport describe_feeds(const Tensors& feeds);
/// Returns which state the program writes.
std::string describe_updates(const Program& program);
/// Returns a text such as "x f32[8,784], labels i64[8], fingerprint 1f03...".
std::string describe_arrays(const Tensors& arrays);

}  // namespace taut
