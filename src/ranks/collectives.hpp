#pragma once

#include <optional>

#include "backend/backend.hpp"

namespace taut {

/// Returns a host kernel if the node has one of the ops of ops/communication.hpp.
std::optional<Kernel> communication_kernel(const Node& node, const std::vector<Ints>& strides,
                                           Backend& backend);

}  // namespace taut
