#pragma once

#include "formats/onnx.hpp"

namespace taut::onnx {

/// Returns the bytes of a tensor of 4-bit or 2-bit integers, or nothing for any other. They keep
/// its leading axes if each of its rows starts a new byte.
std::optional<Tensor> packed_bytes(const Initializer& initializer);

/// Returns those bytes, or else the tensor itself. Throws like Initializer::tensor for other types.
Tensor stored_values(const Initializer& initializer);

}  // namespace taut::onnx
