#include "taut/experimental.hpp"

#include "data/inputs.hpp"
#include "import/import.hpp"
#include "import/sequence.hpp"

namespace taut::experimental {

std::vector<TensorInfo> tensor_types(const Model& model) {
  const std::vector<TensorInfo> inputs = model.inputs();
  const Shapes shapes = resolve_shapes(inputs, {});
  ImportOptions options;
  for (const TensorInfo& input : inputs) {
    if (shapes.contains(input.name))
      options.inputs[input.name] = {input.dtype, shapes.at(input.name)};
  }
  const Imported imported = import_model(ModelAccess::proto(model), options);
  std::vector<TensorInfo> types;
  for (const auto& [name, x] : imported.tensors) {
    if (!is_tensor(x) || imported.extents.contains(x)) continue;
    types.push_back({name, x.dtype(), std::vector<Dim>(x.shape().begin(), x.shape().end())});
  }
  return types;
}

}  // namespace taut::experimental
