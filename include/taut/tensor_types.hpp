#pragma once

#include <vector>

#include "taut/model.hpp"

namespace taut::experimental {

/// The element type and shape of each tensor of the main graph, without running or compiling it.
/// The inputs must have fixed shapes. A tensor whose size depends on data is left out.
std::vector<TensorInfo> tensor_types(const Model& model);

}  // namespace taut::experimental
