#pragma once

#include <vector>

#include "formats/onnx.hpp"
#include "taut/model.hpp"

namespace taut {

/// Decides, with a reason, whether each initializer of the main graph is a parameter, a running
/// statistic or a constant. In the file's order.
std::vector<InitializerInfo> classify_initializers(const onnx::Model& model);

}  // namespace taut
