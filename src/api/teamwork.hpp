#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/trainer_state.hpp"
#include "runtime/meeting.hpp"

// What the ranks of a distributed trainer do together outside its programs. All must make each
// call.

namespace taut {

/// Also gives the options this rank's share of the cores, and leaves warnings to rank 0.
Team form_team(TrainerOptions& options);

/// A meeting at which all must also mean the same trainer.
std::vector<Statement> meet(const Team& team, std::string_view purpose,
                            const std::function<Statement()>& work);

/// Does `work`. If it fails on any rank, all throw.
void together(const Team& team, std::string_view purpose, const std::function<void()>& work);

/// What the ranks' trainers must have in common.
Statement describe_job(const TrainerState& trainer, const TrainerOptions& options);
/// Such as "x f32[8,784], labels i64[8], fingerprint 1f03...".
std::string describe_arrays(const Tensors& arrays);
std::string fingerprint_of(int64_t digest);

}  // namespace taut
