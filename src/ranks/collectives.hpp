#pragma once

#include <optional>

#include "backend/backend.hpp"

namespace taut {

/// The kernel for one of the ops of ops/communication.hpp. It works on host memory.
std::optional<Kernel> communication_kernel(const Node& node, const std::vector<Ints>& strides);

}  // namespace taut
