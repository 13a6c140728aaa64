#pragma once

#include <string>
#include <vector>

#include "api/session.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// The name of a result that Trainer's callers never see: how many labels the loss is a mean of.
/// No tensor of a model can be called "".
inline const std::string label_count_name;

/// The initializers that the options select for training, in the file's order.
std::vector<std::string> choose_parameters(const std::vector<InitializerInfo>& initializers,
                                           const TrainerOptions& options);

/// Forward, loss, backward and update.
Routine training_step(const Model& model, const Session& session, const TrainerOptions& options,
                      const std::vector<std::string>& parameters);

/// Forward and loss, in evaluation mode.
Routine evaluation(const Model& model, const Session& session, const TrainerOptions& options);

}  // namespace taut
