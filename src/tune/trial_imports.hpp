#pragma once

#include <array>
#include <functional>
#include <vector>

#include "import/import.hpp"

namespace taut {

/// A table of positions sets a limit, and convolutions need a least size.
inline constexpr std::array<int64_t, 5> trial_sizes = {2, 32, 224, 4096, 8192};

/// Returns the types of the inputs that must be fed, with 1 for an open batch size and `open` for
/// the other sizes that are open.
std::map<std::string, TensorType> trial_types(const onnx::Model& model, int64_t open);

/// Imports the model with a batch of 1 and made-up sizes, to learn the types of tensors that the
/// file does not declare. It visits the results for two such sizes, or for one if no second works,
/// and throws the last error if none does.
void import_with_trial_sizes(const onnx::Model& model,
                             const std::vector<InitializerInfo>& initializers,
                             const std::function<void(const Imported&)>& visit);

}  // namespace taut
