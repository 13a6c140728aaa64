#include "compile/prepared_model.hpp"

#include <algorithm>
#include <set>

#include "import/census.hpp"
#include "import/import.hpp"

namespace taut {
namespace {

std::vector<TensorInfo> inputs_with_defaults(const onnx::Model& model) {
  std::set<std::string_view> initialized;
  for (const onnx::Initializer& tensor : model.graph.initializers) initialized.insert(tensor.name);
  std::vector<TensorInfo> inputs;
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    if (!initialized.contains(input.name)) continue;
    if (std::optional<TensorInfo> info = onnx::find_tensor_info(input))
      inputs.push_back(std::move(*info));
  }
  return inputs;
}

}  // namespace

PreparedModel::PreparedModel(const Model& source, const Preparation& preparation,
                             const std::optional<std::string>& folder)
    : model(ModelAccess::proto(source)), optional_inputs(inputs_with_defaults(model)) {
  checkpoint.manifest = read_manifest(model);
  if (checkpoint.manifest) tuning = checkpoint.manifest->tuning;
  // A new head may take the place of what is not supported.
  if (!adds_head(preparation.tuning, tuning)) require_supported(model, preparation.wanted);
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
  // Adapters may come with whole weights, which must not be rounded when they are loaded.
  if (preparation.repair && (preparation.tuning.is_for_training || preparation.tuning.adapters))
    widen_stored_halves(model, initializers, preparation.tuning.trained, folder);

  tensor_names.reserve(graph.inputs.size() + graph.initializers.size() + graph.nodes.size());
  const auto add = [&](const std::string& name) {
    if (!name.empty()) tensor_names.insert(name);
  };
  for (const onnx::ValueInfo& input : graph.inputs) add(input.name);
  for (const onnx::Initializer& initializer : graph.initializers) add(initializer.name);
  for (const onnx::Node& node : graph.nodes) std::ranges::for_each(node.outputs, add);
  // A new head removes what it does not depend on.
  std::erase_if(optional_inputs,
                [&](const TensorInfo& input) { return tuning.head && !has_tensor(input.name); });
}

void PreparedModel::require_free(const std::string& name, std::string_view purpose) const {
  require<InputError>(
      !has_tensor(name),
      "the model has a tensor \"{}\", but Taut needs that name for {}\n  hint: rename the tensor.",
      name, purpose);
}

std::optional<TensorInfo> PreparedModel::declaration(const std::string& name) const {
  const onnx::Graph& graph = model.graph;
  for (const auto* values : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
    for (const onnx::ValueInfo& value : *values) {
      if (value.name == name) return onnx::find_tensor_info(value);
    }
  }
  return std::nullopt;
}

bool PreparedModel::has_tensor(const std::string& name) const {
  return tensor_names.contains(name);
}

void PreparedModel::require_tensor(const std::string& name, std::string_view purpose) const {
  if (has_tensor(name)) return;
  std::vector<std::string> outputs;
  for (const onnx::ValueInfo& output : model.graph.outputs) outputs.push_back(output.name);
  fail<InputError>("the model has no tensor \"{}\" {}; its outputs are {}", name, purpose,
                   quoted_list(outputs));
}

}  // namespace taut
