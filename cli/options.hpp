#pragma once

#include "flags.hpp"
#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut::cli {

// The library's options for the user's flags. All throw UsageError.

PredictorOptions predictor_options(const JobFlags& job);
TrainerOptions trainer_options(const JobFlags& job, const TrainingFlags& flags, const Model& model);
Shapes parse_shapes(const std::vector<std::string>& arguments,
                    const std::vector<TensorInfo>& inputs);
std::map<std::string, Keep> keep_rules(const std::vector<std::string>& arguments);
/// Without the checkpoint, the validation data and the callbacks.
FitOptions fit_options(const TrainFlags& flags);

}  // namespace taut::cli
