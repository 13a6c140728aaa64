#pragma once

// These functions turn the user's flags into the library's options. All throw UsageError.

#include "flags.hpp"
#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut::cli {

PredictorOptions predictor_options(const JobFlags& job);
/// Returns what a checkpoint, the config file and the flags say, with nothing filled in.
TrainerOptions asked_options(const JobFlags& job, const Model& model);
/// The samples bring the loss and the head that suit them.
TrainerOptions trainer_options(const JobFlags& job, const Model& model,
                               const std::optional<Samples>& samples);
/// Whether the flags or the config file set the optimizer's learning rate.
bool names_a_rate(const JobFlags& job);
/// Returns options for `fit` of which only the paths count, so that those can be checked before the
/// model is opened. They always have an early_stopping.
FitOptions named_files(const JobFlags& job);
/// The caller adds the validation data, the callbacks and the checkpoint's default path.
FitOptions fit_options(const JobFlags& job, const Trainer& trainer);
Shapes parse_shapes(const std::vector<std::string>& arguments,
                    const std::vector<TensorInfo>& inputs);
std::map<std::string, Keep> keep_rules(const std::vector<std::string>& arguments);

}  // namespace taut::cli
