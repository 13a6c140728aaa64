#pragma once

#include <string>

#include "data/rows/row.hpp"

namespace taut {

/// Returns the cell's list of messages as JSON, with the usual roles spelt as templates expect.
/// Throws InputError unless each has a role, and a content or calls of tools.
std::string messages_in(const Cell& cell);

}  // namespace taut
