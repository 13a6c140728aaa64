#include "tune/trial_imports.hpp"

#include "import/filled_inputs.hpp"

namespace taut {

std::map<std::string, TensorType> trial_types(const onnx::Model& model, int64_t open) {
  const std::vector<TensorInfo> inputs = onnx::fed_inputs(model);
  std::map<std::string, TensorType> types;
  for (const TensorInfo& input : inputs) {
    // The sizes of a cache and of its mask depend on each other.
    if (is_filled_in(input, inputs)) continue;
    auto& [dtype, shape] = types[input.name] = {input.dtype};
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>())) {
      const auto* size = std::get_if<int64_t>(&dim);
      shape.push_back(size && *size >= 0 ? *size : shape.empty() ? 1 : open);
    }
  }
  return types;
}

void import_with_trial_sizes(const onnx::Model& model,
                             const std::vector<InitializerInfo>& initializers,
                             const std::function<void(const Imported&)>& visit) {
  bool has_worked = false;
  for (const int64_t open : trial_sizes) {
    try {
      visit(import_to_examine(model, initializers, trial_types(model, open)));
      if (has_worked) return;
      has_worked = true;
    } catch (const Error&) {
      if (has_worked) return;
      if (open == trial_sizes.back()) throw;
    }
  }
}

}  // namespace taut
