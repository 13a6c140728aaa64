#include "import/model_editor.hpp"

#include <functional>

#include "import/lowering.hpp"

namespace taut {
namespace {

void for_each_graph(onnx::Graph& graph, const std::function<void(onnx::Graph&)>& visit) {
  visit(graph);
  for (onnx::Node& node : graph.nodes) {
    for (onnx::Graph* inner : subgraphs_of(node)) for_each_graph(*inner, visit);
  }
}

void add_readers(onnx::Graph& graph, std::unordered_map<std::string, std::vector<Reader>>& all) {
  for (onnx::Node& node : graph.nodes) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot)
      all[node.inputs[slot]].push_back({&node, slot});
    for (onnx::Graph* inner : subgraphs_of(node)) add_readers(*inner, all);
  }
}

std::unordered_set<std::string> names_in(onnx::Graph& main) {
  std::unordered_set<std::string> names;
  for_each_graph(main, [&](const onnx::Graph& graph) {
    for (const onnx::ValueInfo& input : graph.inputs) names.insert(input.name);
    for (const onnx::Initializer& initializer : graph.initializers) names.insert(initializer.name);
    for (const onnx::Node& node : graph.nodes)
      names.insert(node.outputs.begin(), node.outputs.end());
  });
  return names;
}

}  // namespace

ModelEditor::ModelEditor(onnx::Model& model) : model_(model) {
  for_each_graph(model.graph, [&](const onnx::Graph& graph) {
    for (const onnx::ValueInfo& output : graph.outputs) outputs_.insert(output.name);
  });
  for (onnx::Initializer& initializer : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (tensor && is_float(tensor->dtype())) floats_.push_back(&initializer);
  }
}

const std::vector<Reader>& ModelEditor::readers(const std::string& name) const {
  static const std::vector<Reader> none;
  if (!readers_) add_readers(model_.graph, readers_.emplace(2 * model_.graph.nodes.size()));
  const auto found = readers_->find(name);
  return found == readers_->end() ? none : found->second;
}

std::string ModelEditor::fresh_name(std::string wanted) {
  if (!names_) names_ = names_in(model_.graph);
  while (!names_->insert(wanted).second) wanted += '_';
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
