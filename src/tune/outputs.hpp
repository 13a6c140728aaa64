#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/onnx.hpp"

namespace taut {

/// Removes the outputs, and the nodes, inputs and initializers that none of these tensors needs.
/// Returns the names of all tensors that are left.
std::set<std::string> keep_only_what_makes(onnx::Model& model, std::set<std::string> needed);

/// Does the same, and makes these tensors the outputs. Throws InputError if the model lacks one.
void keep_outputs(onnx::Model& model, const std::vector<std::string>& outputs);

}  // namespace taut
