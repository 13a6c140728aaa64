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

}  // namespace taut
