#include "import/preparation/model_editor.hpp"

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

/// Of every name, or with `only_listed` of those that `all` has already.
void add_readers(onnx::Graph& graph, ReadersByName& all, bool only_listed) {
  for (onnx::Node& node : graph.nodes) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const std::string& name = node.inputs[slot];
      if (!only_listed || all.contains(name)) all[name].push_back({&node, slot});
    }
    for (onnx::Graph* inner : subgraphs_of(node)) add_readers(*inner, all, only_listed);
  }
}

}  // namespace

NameCounts count_names(onnx::Graph& main) {
  NameCounts counts;
  for_each_graph(main, [&](const onnx::Graph& graph) {
    for (const onnx::ValueInfo& input : graph.inputs) ++counts[input.name];
    for (const onnx::Initializer& initializer : graph.initializers) ++counts[initializer.name];
    for (const onnx::Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) ++counts[output];
    }
  });
  return counts;
}

std::string claim_name(std::string wanted, NameCounts& taken) {
  while (!taken.emplace(wanted, 1).second) wanted += '_';
  return wanted;
}

ModelEditor::ModelEditor(onnx::Model& model) : model_(model) {
  for_each_graph(model.graph, [&](const onnx::Graph& graph) {
    for (const onnx::ValueInfo& output : graph.outputs) outputs_.insert(output.name);
  });
  for (onnx::Initializer& initializer : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (tensor && is_float(tensor->dtype())) floats_.push_back(&initializer);
  }
}

const ReaderList& ModelEditor::readers(const std::string& name) const {
  if (!readers_of_initializers_) {
    ReadersByName& readers = readers_of_initializers_.emplace(model_.graph.initializers.size());
    for (const onnx::Initializer& each : model_.graph.initializers) readers.insert(each.name);
    add_readers(model_.graph, readers, true);
  }
  if (const ReaderList* found = readers_of_initializers_->find(name)) return *found;
  if (!readers_of_all_) add_readers(model_.graph, readers_of_all_.emplace(), false);
  static const ReaderList none;
  const ReaderList* found = readers_of_all_->find(name);
  return found ? *found : none;
}

std::string ModelEditor::fresh_name(std::string wanted) {
  if (!names_) names_ = count_names(model_.graph);
  return claim_name(std::move(wanted), *names_);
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
