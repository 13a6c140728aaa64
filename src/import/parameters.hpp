#pragma once

#include <vector>

#include "formats/onnx.hpp"
#include "taut/model.hpp"

namespace taut {

/// Makes each Identity of a floating-point initializer an initializer of its own, under the name of
/// its output. That is how PyTorch's TorchScript exporter writes unrelated tensors whose values
/// happen to be equal, as many are in a fresh model. An Identity that is a model output stays.
void split_merged_initializers(onnx::Model& model);

/// Moves the floating-point arrays that branches and loop bodies hold as initializers into the main
/// graph, where they can be trained. One whose name is used elsewhere becomes "graph/name".
void hoist_initializers(onnx::Model& model);

/// Decides, with a reason, whether each initializer of the main graph is a parameter, a running
/// statistic or a constant, unless a checkpoint says so. In the file's order.
std::vector<InitializerInfo> classify_initializers(const onnx::Model& model);

}  // namespace taut
