#pragma once

#include <string>

#include "taut/trainer.hpp"

// What `fit` refuses before it does any work.

namespace taut {

void check_options(const FitOptions& options);

/// Throws unless each file to be written has one writer, and is neither the model nor data.
void check_paths(const FitOptions& options, const std::string& model);

}  // namespace taut
