#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ranks/ranks.hpp"
#include "session/session.hpp"

// Weights and optimizer state that are spread over ranks. All ranks must make each call.

namespace taut {

/// Gives each rank the values that rank 0 has of these weights. It warns of those that differed.
void equalize_weights(const Ranks& ranks, Session& session, const std::vector<std::string>& names);

/// Returns a weight from a rank that has its current value.
Tensor fetch_weight(const Ranks& ranks, const Weights& weights, const std::string& name);

/// Rank 0 runs `write`, during which `weights` shows all ranks' weights as if they were its own,
/// and the optimizer's state too if there is an `update`. That passes through a file beside `path`,
/// and so takes no memory.
void write_on_first_rank(const Ranks& ranks, Weights& weights, const UpdatePlan* update,
                         const std::string& path, const std::function<void()>& write);

}  // namespace taut
