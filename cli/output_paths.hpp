#pragma once

#include <filesystem>
#include <string>

#include "flags.hpp"
#include "taut/fit.hpp"

// The paths that a command writes are checked before its work, not after it. `named` is the result
// of named_files.

namespace taut::cli {

void check_outputs(const TrainFlags& flags, const FitOptions& named);
void check_outputs(const RunFlags& flags);
void check_outputs(const PlanFlags& flags);
void check_outputs(const ExportFlags& flags);

std::optional<std::string> named_adapters(const JobFlags& job);
/// Returns the name of the file or the folder.
std::string last_name_of(const std::string& path);

/// By default the checkpoint lies beside the output, or else here under the model's name.
std::string checkpoint_path(const TrainFlags& flags, const FitOptions& named);
/// Numbers the path until it is free, so that a checkpoint that nobody asked for replaces no file.
std::string unused_path(std::filesystem::path path);

}  // namespace taut::cli
