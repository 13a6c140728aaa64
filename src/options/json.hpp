#pragma once

// Options as JSON: the C API's form of them, and a checkpoint's. Reading changes only the options
// that the text names. An unknown key or a value of the wrong kind is an InputError.

#include <string>
#include <string_view>

#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut {

void read_options(std::string_view json, TrainerOptions& options);
void read_options(std::string_view json, PredictorOptions& options);
void read_options(std::string_view json, FitOptions& options);

/// Returns the options that shape an update, and not those that only suit a job to a machine.
std::string recipe_of(const TrainerOptions& options);
/// Returns the options that decide which batches `fit` makes and when it ends, without any paths.
std::string recipe_of(const FitOptions& options);

/// Gives each option of the recipe that still has its default the value that it has in `saved`.
void fill_defaults(TrainerOptions& options, const TrainerOptions& saved);
void fill_defaults(FitOptions& options, const FitOptions& saved);

std::string to_json(const Loss& loss);

}  // namespace taut
