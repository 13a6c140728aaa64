#pragma once

#include "import/onnx_node.hpp"
#include "ops/window.hpp"

namespace taut {

/// The window that a node slides over x, after auto_pad. `size` is the default kernel_shape.
Window sliding_window(const OnnxNode& node, Value x, const Ints& size);

/// Adds one number for each channel, unless `bias` is null.
Value add_bias(Value y, Value bias);

}  // namespace taut
