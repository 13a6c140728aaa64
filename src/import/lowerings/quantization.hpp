#pragma once

#include "import/onnx_node.hpp"

namespace taut {

/// `steps` is in units of the scale. What is clipped gets no gradient, as in PyTorch.
Value quantize(const OnnxNode& node, Value steps, Value zero_point, DType to);

/// x - zero_point, in f32. The zero point may be null.
Value centred(const OnnxNode& node, Value x, Value zero_point);

/// Returns the product of a and b, less their zero points, in f32. The zero points may be null.
Value centred_product(const OnnxNode& node, Value a, Value a_zero, Value b, Value b_zero);

}  // namespace taut
