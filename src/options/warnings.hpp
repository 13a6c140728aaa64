#pragma once

#include <fmt/core.h>

#include <string>

#include "taut/error.hpp"

namespace taut {

/// Gives the message to the handler, or prints it to standard error if there is none.
inline void warn(const WarningHandler& handler, const std::string& message) {
  if (handler) return handler(message);
  fmt::print(stderr, "warning: {}\n", message);
}

}  // namespace taut
