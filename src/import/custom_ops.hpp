#pragma once

#include <string>

#include "import/lowering.hpp"

namespace taut {

/// Returns the lowering for an op that the application has registered, or null.
const Lowering* find_custom_lowering(const std::string& op);

}  // namespace taut
