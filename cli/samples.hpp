#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flags.hpp"
#include "taut/samples.hpp"

namespace taut::cli {

/// Whether the files hold rows rather than arrays. A mixture is a UsageError.
bool are_sample_files(const std::vector<std::string>& files);

/// Reads the job's data if it is rows, for the loss and the head that its flags choose.
std::optional<Samples> read_job_samples(const JobFlags& job, const Model& model,
                                        ReadOptions::Use use, const WarningHandler& warn = {});

/// Opens validation data of either kind. Rows are read as the training samples were, if any were.
Dataset open_validation(const TrainFlags& flags, const Model& model,
                        const std::optional<Samples>& training, const WarningHandler& warn);

/// Returns a few lines that say what was read, and which loss and head it gets.
std::string describe_choices(const Samples& samples, const TrainerOptions& options);

}  // namespace taut::cli
