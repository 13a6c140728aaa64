#include <algorithm>

#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/markers.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

bool is_small(const TensorType& type) { return type.byte_size() <= max_folded_bytes; }

bool is_small_constant(Value x) {
  if (!is_small(x.type())) return false;
  while (is_view(x.node().op)) x = x.operand(0);
  return x.defined_by<Constant>() && is_small(x.type());
}

bool is_worth_folding(const Node& node) {
  if (node.operands.empty() || node.op.as<Broadcast>() || node.op.as<Marker>()) return false;
  if (is_view(node.op) && !node.operands[0].defined_by<Constant>()) return false;
  return std::all_of(node.operands.begin(), node.operands.end(), is_small_constant) &&
         std::all_of(node.types.begin(), node.types.end(), is_small);
}

}  // namespace

void fold_constants(Graph& graph) {
  rewrite_nodes(graph, [&](Node& node) {
    Values constants;
    if (!is_worth_folding(node)) return constants;
    Evaluator value_of(nullptr);
    for (const Value result : node.results())
      constants.push_back(constant(graph, value_of(result)));
    return constants;
  });
}

}  // namespace taut
