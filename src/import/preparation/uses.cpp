#include "import/preparation/uses.hpp"

#include <unordered_map>

#include "import/lowering.hpp"
#include "import/popart.hpp"
#include "import/preparation/model_editor.hpp"

namespace taut {
namespace {

Usage::Kind kind_of_slot(const onnx::Node& node, size_t slot, const Lowering* lowering) {
  if (is_op(node, "BatchNormalization") && slot >= 3) return Usage::statistic;
  if (is_assignment(node) && slot == 0) return Usage::statistic;
  if (is_op(node, "Sin") || is_op(node, "Cos")) return Usage::angle;
  return !lowering || lowering->is_learnable(slot) ? Usage::learnable : Usage::fixed;
}

/// `own` is how the node reads a tensor, and `result` how its only output is read.
Usage looked_through(const Usage& own, const Usage& result) {
  if (is_op(*own.reader, "Identity")) return result;
  if (own.kind != Usage::learnable) return own;
  if (result.kind == Usage::angle) return result;
  // Only views count: a result that merely goes on to ArgMax may still be what the loss reads.
  const bool is_setting = result.kind == Usage::fixed || result.kind == Usage::statistic;
  return is_setting && own.slot == 0 && only_rearranges(*own.reader) ? result : own;
}

class UseFinder {
 public:
  explicit UseFinder(const onnx::Model& model) : model_(model) {}

  Uses in_main_graph() {
    Uses uses(model_.graph.nodes.size() + model_.graph.initializers.size());
    add_graph(model_.graph, opset_of(model_), uses);
    return uses;
  }

 private:
  void add_graph(const onnx::Graph& graph, int64_t opset, Uses& uses) {
    for (const onnx::ValueInfo& output : graph.outputs) add(output.name, {Usage::learnable}, uses);
    add_nodes(graph.nodes, opset, uses);
  }

  // Readers come first, so the use of a node's output is known when it is reached.
  void add_nodes(const std::vector<onnx::Node>& nodes, int64_t opset, Uses& uses) {
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      const auto [lowering, function] = find_definition(model_, *node, opset);
      for (size_t slot = 0; slot < node->inputs.size(); ++slot) {
        Usage use = {kind_of_slot(*node, slot, lowering), &*node, slot};
        if (node->outputs.size() == 1) use = looked_through(use, uses[node->outputs[0]]);
        if (function && slot < function->inputs.size() && depth_ < max_call_depth) {
          use = in_function(*function)[function->inputs[slot]];
        }
        add(node->inputs[slot], use, uses);
      }
      for (const onnx::Graph* graph : subgraphs_of(*node)) add_graph(*graph, opset, uses);
    }
  }

  Uses& in_function(const onnx::Function& function) {
    const auto [entry, is_new] = functions_.try_emplace(&function);
    Uses& uses = entry->second;
    if (is_new) {
      for (const std::string& output : function.outputs) add(output, {Usage::learnable}, uses);
      ++depth_;
      add_nodes(function.nodes, opset_of(model_, &function), uses);
      --depth_;
    }
    return uses;
  }

  static void add(std::string_view name, const Usage& use, Uses& uses) {
    Usage& strongest = uses[name];
    if (use.kind >= strongest.kind) strongest = use;
  }

  const onnx::Model& model_;
  std::unordered_map<const onnx::Function*, Uses> functions_;
  int depth_ = 0;
};

}  // namespace

Uses find_uses(const onnx::Model& model) { return UseFinder(model).in_main_graph(); }

}  // namespace taut
