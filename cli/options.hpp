#pragma once

// These functions turn the user's flags into the library's options. All throw UsageError.

#include "flags.hpp"
#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut::cli {

PredictorOptions predictor_options(const JobFlags& job);
TrainerOptions trainer_options(const JobFlags& job, const Model& model);
/// Returns options for `fit` of which only the paths count, so that those can be checked before the
/// model is opened. They always have an early_stopping.
FitOptions named_files(const JobFlags& job);
/// The caller adds the validation data, the callbacks and the checkpoint's default path.
FitOptions fit_options(const JobFlags& job, const Trainer& trainer);
Shapes parse_shapes(const std::vector<std::string>& arguments,
                    const std::vector<TensorInfo>& inputs);
std::map<std::string, Keep> keep_rules(const std::vector<std::string>& arguments);

}  // namespace taut::cli
