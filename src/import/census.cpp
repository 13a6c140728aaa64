#include "import/census.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/paths.hpp"
#include "formats/folders/encoder_decoder.hpp"
#include "formats/limits.hpp"
#include "import/lowering.hpp"
#include "import/popart.hpp"
#include "import/preparation/model_editor.hpp"

namespace taut {
namespace {

/// Counts the nodes that there would be with each call spelled out, without doing so.
class InlinedNodeCounter {
 public:
  explicit InlinedNodeCounter(const onnx::Model& model) : model_(model) {}

  int64_t size_of(const std::vector<onnx::Node>& nodes, int64_t opset, int depth) {
    require<UnsupportedError>(depth <= max_call_depth + 1, "calls nest more than {} deep",
                              max_call_depth);
    int64_t size = std::ssize(nodes);
    for (const onnx::Node& node : nodes) {
      for (const onnx::Graph* graph : subgraphs_of(node))
        size += size_of(graph->nodes, opset, depth + 1);
      const onnx::Function* function = find_definition(model_, node, opset).function;
      if (!function) continue;
      // A recursive call counts as 0 here, since the importer refuses it with a better message.
      const auto [known, is_new] = sizes_.emplace(function, 0);
      if (is_new) known->second = size_of(function->nodes, opset_of(model_, function), depth + 1);
      size += known->second;
    }
    require<UnsupportedError>(size <= max_nodes,
                              "with its calls spelled out, the model has more than {} nodes",
                              max_nodes);
    return size;
  }

 private:
  const onnx::Model& model_;
  std::map<const onnx::Function*, int64_t> sizes_;
};

}  // namespace

Census take_census(const onnx::Model& model) {
  struct NodeList {
    const std::vector<onnx::Node>* nodes;
    int64_t opset;
  };
  Census census;
  std::set<const onnx::Function*> reached;
  std::vector<NodeList> bodies = {{&model.graph.nodes, opset_of(model)}};
  for (size_t i = 0; i < bodies.size(); ++i) {
    const auto [nodes, opset] = bodies[i];
    for (const onnx::Node& node : *nodes) {
      if (is_file_node(node)) continue;
      const std::string op = qualified_op(node);
      ++census.counts[op];
      const auto [lowering, function] = find_definition(model, node, opset);
      if (!lowering && !function) census.unsupported[op].push_back(label_of(node));
      if (function && reached.insert(function).second) {
        bodies.push_back({&function->nodes, opset_of(model, function)});
      }
      for (const onnx::Graph* graph : subgraphs_of(node)) bodies.push_back({&graph->nodes, opset});
    }
  }
  return census;
}

std::vector<bool> nodes_needed_for(const onnx::Graph& graph, std::set<std::string> tensors) {
  const auto is_wanted = [&](const std::string& x) { return !x.empty() && tensors.contains(x); };
  std::vector<bool> is_needed(graph.nodes.size());
  // The update of a buffer comes after its readers, and so takes another sweep to find.
  for (size_t known = 0; known < tensors.size();) {
    known = tensors.size();
    for (size_t i = graph.nodes.size(); i-- > 0;) {
      const onnx::Node& node = graph.nodes[i];
      is_needed[i] = std::ranges::any_of(node.outputs, is_wanted) ||
                     (is_assignment(node) && !node.inputs.empty() && is_wanted(node.inputs[0]));
      if (is_needed[i]) for_each_read(node, [&](const std::string& x) { tensors.insert(x); });
    }
  }
  return is_needed;
}

void keep_nodes_needed_for(onnx::Graph& graph, const std::set<std::string>& tensors) {
  const std::vector<bool> is_needed = nodes_needed_for(graph, tensors);
  for (size_t i = 0; onnx::Node & node : std::exchange(graph.nodes, {})) {
    if (is_needed[i++]) graph.nodes.push_back(std::move(node));
  }
}

void require_supported(const onnx::Model& model, const std::set<std::string>& wanted) {
  if (!model.functions.empty())
    InlinedNodeCounter(model).size_of(model.graph.nodes, opset_of(model), 0);
  const Census census = take_census(model);
  if (census.unsupported.empty()) return;
  if (!wanted.empty()) {
    onnx::Model needed = model;
    keep_nodes_needed_for(needed.graph, wanted);
    return require_supported(needed);
  }
  std::string message =
      fmt::format("{} (opset {}) uses {} not supported:",
                  model.path.empty() ? "the model" : file_name_of(model.path), opset_of(model),
                  census.unsupported.size() == 1 ? "an op that is" : "ops that are");
  for (const auto& [op, nodes] : census.unsupported) {
    message += fmt::format("\n  {}, in node \"{}\"", op, nodes[0]);
    if (nodes.size() > 1) message += fmt::format(" and {} more", nodes.size() - 1);
    if (find_lowering(op, INT64_MAX)) message += "; it needs a later opset";
  }
  throw UnsupportedError(message);
}

}  // namespace taut
