#include "import/preparation/model_editor.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "import/lowering.hpp"

namespace taut {
namespace {

/// Adds the readers of every name, or with `only_listed` of the names already in `all`.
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

void for_each_graph(onnx::Graph& graph, const std::function<void(onnx::Graph&)>& visit) {
  visit(graph);
  for (onnx::Node& node : graph.nodes) {
    for (onnx::Graph* inner : subgraphs_of(node)) for_each_graph(*inner, visit);
  }
}

void for_each_read(const onnx::Node& node, const std::function<void(const std::string&)>& visit) {
  for (const std::string& name : node.inputs) visit(name);
  for (const onnx::Graph* graph : subgraphs_of(node)) {
    for (const onnx::Node& inner : graph->nodes) for_each_read(inner, visit);
    for (const onnx::ValueInfo& output : graph->outputs) visit(output.name);
  }
}

bool is_any_of(const onnx::Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(ops, [&](std::string_view op) { return is_op(node, op); });
}

const Tensor* constant_tensor(const onnx::Node& node) {
  const onnx::Attribute* value = is_op(node, "Constant") ? node.find_attribute("value") : nullptr;
  const auto* stored = value ? std::get_if<onnx::Initializer>(&value->value) : nullptr;
  return stored && node.outputs.size() == 1 ? std::get_if<Tensor>(&stored->content) : nullptr;
}

bool only_rearranges(const onnx::Node& node) {
  return is_any_of(node, {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice",
                          "Squeeze", "Tile", "Transpose", "Unsqueeze"});
}

bool is_kernel(const Reader& reader) {
  if (is_any_of(*reader.node, {"GRU", "LSTM", "RNN"})) return reader.slot == 1 || reader.slot == 2;
  return reader.slot == 1 && is_any_of(*reader.node, {"Conv", "ConvTranspose", "Gemm", "MatMul"});
}

const std::string& other_operand(const Reader& reader) {
  static const std::string none;
  return reader.node->inputs.size() == 2 ? reader.node->inputs[1 - reader.slot] : none;
}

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
    if (!tensor || !is_float(tensor->dtype())) continue;
    floats_.push_back(&initializer);
    floats_by_name_[initializer.name] = tensor;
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

std::vector<Reader> ModelEditor::final_readers(const std::string& name) const {
  std::vector<Reader> found;
  // A damaged file may have a cycle.
  std::unordered_set<std::string_view> seen = {name};
  for (std::vector<const std::string*> open = {&name}; !open.empty();) {
    const ReaderList& direct = readers(*open.back());
    open.pop_back();
    for (const Reader& reader : direct) {
      const onnx::Node& node = *reader.node;
      if (reader.slot != 0 || node.outputs.size() != 1 || !only_rearranges(node)) {
        found.push_back(reader);
      } else if (seen.insert(node.outputs[0]).second) {
        open.push_back(node.outputs.data());
      }
    }
  }
  return found;
}

const Tensor* ModelEditor::find_float(const std::string& name) const {
  const auto* found = floats_by_name_.find(name);
  return found ? *found : nullptr;
}

std::string ModelEditor::fresh_name(std::string wanted) {
  if (!names_) names_ = count_names(model_.graph);
  return claim_name(std::move(wanted), *names_);
}

void ModelEditor::apply_after(onnx::Node& node, const std::string& op, const std::string& operand) {
  std::vector<onnx::Node>& added = after_[&node];
  std::string& output = (added.empty() ? node : added.back()).outputs.at(0);
  const std::string result = std::exchange(output, fresh_name(operand + "/input"));
  onnx::Node next = {.op_type = op, .inputs = {output, operand}, .outputs = {result}};
  added.push_back(std::move(next));
}

void ModelEditor::store_as(onnx::Initializer& initializer, const Tensor& value,
                           onnx::Node restoring) {
  for (const auto& [node, slot] : readers(initializer.name))
    node->inputs[slot] = restoring.outputs.at(0);
  add_node(std::move(restoring));
  const std::vector<Dim> shape(value.shape().begin(), value.shape().end());
  new_types_[initializer.name] = onnx::value_info({initializer.name, value.dtype(), shape}).type;
  initializer.content = value;
}

void ModelEditor::insert_nodes(onnx::Graph& graph) {
  std::vector<onnx::Node> nodes;
  const auto take = [&](auto& added, const onnx::Node& place) {
    if (auto entry = added.extract(&place))
      std::ranges::move(entry.mapped(), std::back_inserter(nodes));
  };
  for (onnx::Node& node : graph.nodes) {
    for (onnx::Graph* inner : subgraphs_of(node)) insert_nodes(*inner);
    take(before_, node);
    nodes.emplace_back();
    std::swap(nodes.back(), node);
    take(after_, node);
  }
  graph.nodes = std::move(nodes);
}

void ModelEditor::finish() && {
  onnx::Graph& graph = model_.graph;
  if (!before_.empty() || !after_.empty()) insert_nodes(graph);
  for (auto* declarations : {&graph.inputs, &graph.value_infos}) {
    for (onnx::ValueInfo& value : *declarations) {
      if (new_types_.contains(value.name)) value.type = new_types_.at(value.name);
    }
  }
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
