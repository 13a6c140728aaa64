#pragma once

#include <string>
#include <vector>

#include "compile/job.hpp"
#include "compile/prepared_model.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// Returns the initializers that the options select for training, in the file's order.
std::vector<std::string> choose_parameters(const PreparedModel& source,
                                           const TrainerOptions& options);

/// Returns `base` as the forward pass and the loss, in evaluation mode. Throws InputError if the
/// options name a tensor that the model lacks, or the model has a name that a step will generate.
Job evaluation_job(Job base, const PreparedModel& source, const TrainerOptions& options,
                   UpdatePlan update, RankLayout team);
/// Returns `evaluation` with the backward pass and the update.
Job training_job(Job evaluation, const PreparedModel& source, const TrainerOptions& options);

}  // namespace taut
