#pragma once

#include "formats/onnx.hpp"

namespace taut {

/// Makes one change to an attribute, a shape, an element, a type, an op or the wiring. Changed
/// bytes would seldom get past the reader.
void mutate(onnx::Model& model, unsigned seed);

}  // namespace taut
