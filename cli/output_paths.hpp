#pragma once

#include <filesystem>
#include <string>

#include "flags.hpp"

// Where the commands write. Faults are found before the work, not after it.

namespace taut::cli {

void check_outputs(const TrainFlags& flags);
void check_outputs(const RunFlags& flags);
void check_outputs(const PlanFlags& flags);

/// Beside the output, or else here under the model's name.
std::string checkpoint_path(const TrainFlags& flags);
/// For the checkpoint of an interrupted run that asked for none, which must not replace another's.
std::string unused_path(std::filesystem::path path);

}  // namespace taut::cli
