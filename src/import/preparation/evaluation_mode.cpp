#include <unordered_set>
#include <utility>

#include "import/import.hpp"
#include "import/lowering.hpp"

namespace taut {
namespace {

using Names = std::unordered_set<std::string>;

void collect_reads(const std::vector<onnx::Node>& nodes, Names& read);

void collect_reads(const onnx::Graph& graph, Names& read) {
  for (const onnx::ValueInfo& output : graph.outputs) read.insert(output.name);
  collect_reads(graph.nodes, read);
}

void collect_reads(const std::vector<onnx::Node>& nodes, Names& read) {
  for (const onnx::Node& node : nodes) {
    read.insert(node.inputs.begin(), node.inputs.end());
    for (const onnx::Graph* graph : subgraphs_of(node)) collect_reads(*graph, read);
  }
}

/// In evaluation mode the node may have only its first output. The others are means and variances
/// in turn; any that is still read becomes a copy of the stored statistic.
void drop_batch_statistics(onnx::Node& node, const Names& read, std::vector<onnx::Node>& copies) {
  std::erase_if(node.attributes, [](const auto& a) { return a.name == "training_mode"; });
  if (node.inputs.size() != 5 || node.outputs.empty()) return;
  for (size_t i = 1; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty() || !read.contains(node.outputs[i])) continue;
    copies.push_back({.op_type = "Identity",
                      .inputs = {node.inputs[i % 2 == 1 ? 3 : 4]},
                      .outputs = {node.outputs[i]}});
  }
  node.outputs.resize(1);
}

void switch_nodes(std::vector<onnx::Node>& nodes, const Names& read) {
  for (onnx::Node& node : std::exchange(nodes, {})) {
    for (onnx::Graph* graph : subgraphs_of(node)) switch_nodes(graph->nodes, read);
    if (onnx::is_default_domain(node.domain)) {
      if (node.op_type == "BatchNormalization") drop_batch_statistics(node, read, nodes);
      // Left out, training_mode would be false too, but would look as if an exporter forgot it.
      if (node.op_type == "Dropout" && node.inputs.size() > 2 && !node.outputs.empty()) {
        node.inputs[2] = node.outputs[0] + ".training_mode";
        while (read.contains(node.inputs[2])) node.inputs[2] += '_';
        nodes.push_back(onnx::constant_node(node.inputs[2], scalar_tensor(DType::boolean, 0)));
      }
    }
    nodes.push_back(std::move(node));
  }
}

}  // namespace

void switch_to_evaluation(onnx::Model& model) {
  Names read;
  collect_reads(model.graph, read);
  switch_nodes(model.graph.nodes, read);
  for (onnx::Function& function : model.functions) {
    read = {function.outputs.begin(), function.outputs.end()};
    collect_reads(function.nodes, read);
    switch_nodes(function.nodes, read);
  }
}

}  // namespace taut
