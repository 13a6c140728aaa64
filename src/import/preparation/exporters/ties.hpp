#pragma once

#include "formats/onnx.hpp"
#include "import/preparation/findings.hpp"

namespace taut {

/// Makes a copy of a weight, transposed or not, read that weight again. Every exporter that folds
/// constants leaves such copies.
void tie_copies(onnx::Model& model, Findings& findings);

}  // namespace taut
