#pragma once

#include <unordered_map>

#include "formats/onnx.hpp"

namespace taut {

/// Maps some nodes of a graph to other nodes that give the same tensor.
using NodeReplacements = std::unordered_map<const onnx::Node*, onnx::Node>;

/// What evaluation runs in the place of the regularisers that PyTorch exports as plain random
/// numbers: stochastic depth, channel and alpha dropout, RReLU and added noise.
///
/// A model may also draw numbers in evaluation, as a VAE or a speech synthesiser does. So a draw is
/// left alone unless its arithmetic is a regulariser's, and in doubtful cases unless the rest of
/// the file shows that it was exported while training.
NodeReplacements without_training_noise(const onnx::Model& model);

}  // namespace taut
