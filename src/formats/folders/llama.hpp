#pragma once

// Models of the Llama family open from safetensors, with no exporter. A folder's path ends in a
// slash.

#include <string>
#include <string_view>

#include "formats/onnx.hpp"

namespace taut {

/// Whether the folder has safetensors, and a config.json of the Llama family.
bool holds_llama(const std::string& folder);

/// Builds a graph of standard ops, with the inputs, outputs and KV cache that Optimum would give
/// it. Its initializers are the files' tensors, under their own names and in their own types.
onnx::Model read_llama(const std::string& folder);

/// Returns the text of config.json with a type in which transformers rounds none of the weights.
std::string config_for(const onnx::Model& model, std::string_view original);

}  // namespace taut
