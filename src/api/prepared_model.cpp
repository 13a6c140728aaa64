#include "api/prepared_model.hpp"

#include <algorithm>

#include "import/census.hpp"
#include "import/import.hpp"

namespace taut {

PreparedModel::PreparedModel(const Model& source, const Preparation& preparation,
                             const std::optional<std::string>& folder)
    : model(ModelAccess::proto(source)) {
  checkpoint.manifest = read_manifest(model);
  if (checkpoint.manifest) tuning = checkpoint.manifest->tuning;
  // A new head may take the place of what is not supported.
  if (!adds_head(preparation.tuning, tuning)) require_supported(model);
  module = read_module_record(model).value_or(ModuleRecord());
  Parameters parameters = prepare_parameters(model, preparation.repair, folder);
  initializers = std::move(parameters.initializers);
  findings = std::move(parameters.findings);
  former_names = std::move(parameters.former_names);
  remove_manifest(model);

  onnx::Graph& graph = model.graph;
  for (size_t i = 0; i < initializers.size(); ++i) {
    if (initializers[i].role != InitializerInfo::Role::optimizer_state) continue;
    checkpoint.optimizer_state[initializers[i].name] = graph.initializers[i].tensor();
  }
  const auto is_state = [&](const auto& x) { return checkpoint.optimizer_state.contains(x.name); };
  std::erase_if(initializers, is_state);
  std::erase_if(graph.initializers, is_state);
  std::erase_if(graph.inputs, is_state);

  const bool is_changed = tune({model, initializers, folder}, preparation.tuning, tuning);
  require<InputError>(!is_changed || !checkpoint.manifest || !preparation.resumes,
                      "the checkpoint was trained without this head or these adapters, so it "
                      "cannot be resumed with them\n"
                      "  hint: to start from its weights, pass resume=False or --weights-only.");

  tensor_names.reserve(graph.inputs.size() + graph.initializers.size() + graph.nodes.size());
  const auto add = [&](const std::string& name) {
    if (!name.empty()) tensor_names.insert(name);
  };
  for (const onnx::ValueInfo& input : graph.inputs) add(input.name);
  for (const onnx::Initializer& initializer : graph.initializers) add(initializer.name);
  for (const onnx::Node& node : graph.nodes) std::ranges::for_each(node.outputs, add);
}

}  // namespace taut
