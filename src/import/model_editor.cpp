#include "import/model_editor.hpp"

#include "import/lowering.hpp"

namespace taut {

ModelEditor::ModelEditor(onnx::Model& model) : model_(model) {
  index(model.graph);
  for (onnx::Initializer& initializer : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (tensor && is_float(tensor->dtype())) floats_.push_back(&initializer);
  }
}

void ModelEditor::index(onnx::Graph& graph) {
  for (const onnx::ValueInfo& input : graph.inputs) names_.insert(input.name);
  for (const onnx::Initializer& initializer : graph.initializers) names_.insert(initializer.name);
  for (const onnx::ValueInfo& output : graph.outputs) outputs_.insert(output.name);
  for (onnx::Node& node : graph.nodes) {
    names_.insert(node.outputs.begin(), node.outputs.end());
    for (size_t slot = 0; slot < node.inputs.size(); ++slot)
      readers_[node.inputs[slot]].push_back({&node, slot});
    for (onnx::Graph* inner : subgraphs_of(node)) index(*inner);
  }
}

const std::vector<Reader>& ModelEditor::readers(const std::string& name) const {
  static const std::vector<Reader> none;
  const auto found = readers_.find(name);
  return found == readers_.end() ? none : found->second;
}

std::string ModelEditor::fresh_name(std::string wanted) {
  while (!names_.insert(wanted).second) wanted += '_';
  return wanted;
}

void ModelEditor::finish() && {
  onnx::Graph& graph = model_.graph;
  const auto is_removed = [&](const auto& x) { return removed_initializers_.contains(x.name); };
  std::erase_if(graph.initializers, is_removed);
  std::erase_if(graph.inputs, is_removed);
  std::erase_if(graph.nodes, [&](const onnx::Node& node) {
    return node.outputs.size() == 1 && removed_nodes_.contains(node.outputs[0]);
  });
  graph.nodes.insert(graph.nodes.begin(), first_nodes_.begin(), first_nodes_.end());
  for (const onnx::Initializer& added : added_)
    onnx::add_initializer(model_, added.name, added.tensor());
}

}  // namespace taut
