#pragma once

#include <string>

#include "formats/manifest.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// Returns the defaults, changed by a recipe from a checkpoint. The recipe may be "".
template <class Options>
Options saved_options(const std::string& recipe);

}  // namespace taut
