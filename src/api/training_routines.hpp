#pragma once

#include <string>
#include <vector>

#include "api/session.hpp"
#include "taut/trainer.hpp"
#include "train/step.hpp"

namespace taut {

/// The initializers that the options select for training, in the file's order.
std::vector<std::string> choose_parameters(const PreparedModel& source,
                                           const TrainerOptions& options);
/// The tensors through which no gradient passes.
std::set<std::string> choose_stopped(const PreparedModel& source, const TrainerOptions& options);
/// Nothing if no value is to be computed again.
std::optional<Marks> choose_marks(const PreparedModel& source, const Recompute& choice);

/// Checks the names that the options use, and those that a step will generate.
Recipe make_recipe(const Session& session, const TrainerOptions& options, UpdatePlan update,
                   Team team);

// Both keep references to their arguments, but for the model.

/// Forward, loss, backward and update.
Routine training_step(Session& session, const Recipe& recipe, Mode mode);
/// Forward and loss, in evaluation mode.
Routine evaluation(Session& session, const Recipe& recipe);

}  // namespace taut
