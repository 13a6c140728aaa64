#pragma once

#include <map>
#include <string>

#include "session/stepper.hpp"

namespace taut {

/// See Trainer::evaluate_on.
std::map<std::string, double> evaluate_data(Stepper& trainer, const Dataset& data,
                                            const FitOptions& options);

}  // namespace taut
