#pragma once

#include <string_view>

#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

// Options as JSON, so that the C API needs no struct that would change with each new one. An
// unknown key or a value of the wrong kind is an InputError.

namespace taut::c {

TrainerOptions parse_trainer_options(std::string_view json);
PredictorOptions parse_predictor_options(std::string_view json);

}  // namespace taut::c
