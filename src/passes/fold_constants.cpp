#include <algorithm>

#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/dequantize.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

bool is_small(const TensorType& type) { return type.byte_size() <= max_folded_bytes; }

bool is_small_constant(Value x) {
  if (!is_small(x.type())) return false;
  x = under_views(x);
  return x.defined_by<Constant>() && is_small(x.type());
}

bool is_worth_folding(const Node& node) {
  if (node.operands.empty() || node.op.as<Broadcast>() || node.op.as<Marker>()) return false;
  if (node.op.as<Dequantize>()) return false;  // The weights are packed to save memory.
  if (runs_subgraphs(node.op)) return false;   // There is no telling how long it would take.
  if (is_view(node.op) && !node.operands[0].defined_by<Constant>()) return false;
  return std::all_of(node.operands.begin(), node.operands.end(), is_small_constant) &&
         std::all_of(node.types.begin(), node.types.end(), is_small);
}

bool compares_each_pair(Value y) {
  const auto is_stretched = [](Value x) {
    return x.defined_by<Broadcast>() && 1 < x.operand(0).size() && x.operand(0).size() < x.size();
  };
  return (applies(y, Function::less) || applies(y, Function::less_equal) ||
          applies(y, Function::equal)) &&
         std::ranges::all_of(y.node().operands, is_stretched);
}

Values folded(Node& node) {
  if (!is_worth_folding(node)) return {};
  Evaluator value_of(nullptr);
  Values constants;
  try {
    for (const Value result : node.results())
      constants.push_back(constant(*node.graph, value_of(result)));
  } catch (const InputError&) {
    return {};  // It may lie in a branch that is never taken.
  }
  return constants;
}

Values taken_branch(Node& node) {
  const If* branch = node.op.as<If>();
  const std::optional<double> condition = branch ? uniform_value(node.operands[0]) : std::nullopt;
  if (!condition) return {};
  return inline_region(*node.graph, *condition != 0 ? *branch->then_body : *branch->else_body,
                       Values(node.operands.begin() + 1, node.operands.end()));
}

bool fold(Graph& graph, const std::function<Values(Node&)>& rule) {
  bool changed = graph.may_have<Constant>() && rewrite_nodes(graph, rule);
  while (has_node<If>(graph) && rewrite_nodes(graph, taken_branch)) {
    remove_dead_code(graph);
    changed = rewrite_nodes(graph, rule);
  }
  return changed;
}

}  // namespace

bool fold_constants(Graph& graph) {
  return fold(graph, [](Node& node) {
    return compares_each_pair(node.result()) ? Values() : folded(node);
  });
}

bool fold_tables(Graph& graph) { return fold(graph, folded); }

}  // namespace taut
