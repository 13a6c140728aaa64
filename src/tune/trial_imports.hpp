#pragma once

#include <functional>
#include <vector>

#include "import/import.hpp"

namespace taut {

/// Imports the model with a batch of 1 and made-up sizes, to learn the types of tensors that the
/// file does not declare. It visits the results for two such sizes, or for one if no second works,
/// and throws the last error if none does.
void import_with_trial_sizes(const onnx::Model& model,
                             const std::vector<InitializerInfo>& initializers,
                             const std::function<void(const Imported&)>& visit);

}  // namespace taut
