#pragma once

#include "flags.hpp"
#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut::cli {

/// A flag that would do nothing is more likely a mistake than a wish. `is_given` may be the flag's
/// optional value.
template <class Given>
void refuse(const Given& is_given, const std::string& flag, const std::string& choice) {
  if (is_given) throw UsageError(flag + " does not apply to " + choice);
}

// The library's options for the user's flags. All throw UsageError.

Loss make_loss(const TrainingFlags& flags, const Model& model);
/// Fills in the flags that were not given, unless they choose another kind of loss.
LossFlags with_saved_loss(LossFlags flags, const Loss& saved);
PredictorOptions predictor_options(const JobFlags& job);
TrainerOptions trainer_options(const JobFlags& job, const TrainingFlags& flags, const Model& model);
Shapes parse_shapes(const std::vector<std::string>& arguments,
                    const std::vector<TensorInfo>& inputs);
std::map<std::string, Keep> keep_rules(const std::vector<std::string>& arguments);
/// Without the checkpoint, the validation data and the callbacks.
FitOptions fit_options(const TrainFlags& flags, const Trainer& trainer);

}  // namespace taut::cli
