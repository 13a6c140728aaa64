#include "tune/outputs.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "formats/folders/model_folder.hpp"
#include "import/census.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/sequence.hpp"
#include "tune/trial_imports.hpp"

namespace taut {
namespace {

/// ONNX demands a type and a rank of each output. The sizes are left open.
void declare_outputs(onnx::Model& model) try {
  const auto is_declared = [](const onnx::ValueInfo& value) { return !value.type.empty(); };
  if (std::ranges::all_of(model.graph.outputs, is_declared)) return;
  import_with_trial_sizes(model, {}, [&](const Imported& imported) {
    for (onnx::ValueInfo& output : model.graph.outputs) {
      const Value x = imported.tensors.at(output.name);
      require<InputError>(is_tensor(x), "\"{}\" is {}", output.name, describe(x));
      if (!is_declared(output))
        output = onnx::value_info({output.name, x.dtype(), std::vector<Dim>(x.rank(), "")});
    }
  });
} catch (Error& error) {
  add_context(error, "cannot find the types of the new outputs");
  throw;
}

}  // namespace

std::set<std::string> keep_only_what_makes(onnx::Model& model, std::set<std::string> needed) {
  onnx::Graph& graph = model.graph;
  keep_nodes_needed_for(graph, needed);
  for (const onnx::Node& node : graph.nodes)
    for_each_read(node, [&](const std::string& x) { needed.insert(x); });
  std::set<std::string> left;
  for (const onnx::Node& node : graph.nodes) left.insert(node.outputs.begin(), node.outputs.end());
  const auto is_unread = [&](const auto& x) { return !needed.contains(x.name); };
  std::erase_if(graph.inputs, is_unread);
  std::erase_if(graph.initializers, is_unread);
  std::erase_if(graph.value_infos, is_unread);
  graph.outputs.clear();
  for (const onnx::ValueInfo& input : graph.inputs) left.insert(input.name);
  for (const onnx::Initializer& initializer : graph.initializers) left.insert(initializer.name);
  note_changed_graph(model);
  return left;
}

void keep_outputs(onnx::Model& model, const std::vector<std::string>& outputs) {
  std::vector<onnx::ValueInfo> declared = model.graph.outputs;
  std::vector<std::string> own;
  std::ranges::transform(declared, std::back_inserter(own), &onnx::ValueInfo::name);
  declared.insert(declared.end(), model.graph.value_infos.begin(), model.graph.value_infos.end());
  const std::set<std::string> left = keep_only_what_makes(model, {outputs.begin(), outputs.end()});
  for (std::set<std::string> seen; const std::string& name : outputs) {
    require<InputError>(!name.empty() && left.contains(name),
                        "the model has no tensor \"{}\" to return; its outputs are {}", name,
                        quoted_list(own));
    if (!seen.insert(name).second) continue;
    const auto found = std::ranges::find(declared, name, &onnx::ValueInfo::name);
    model.graph.outputs.push_back(found == declared.end() ? onnx::ValueInfo{name} : *found);
  }
  declare_outputs(model);
}

}  // namespace taut
