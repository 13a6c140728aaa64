// The passes that only take nodes away.

#include <algorithm>

#include "base/dense_map.hpp"
#include "ir/prefetch.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "passes/passes.hpp"

namespace taut {

void remove_dead_code(Graph& graph) {
  const std::vector<bool> needed = needed_nodes(graph);
  const auto dead = std::count(needed.begin(), needed.end(), false);
  const auto is_unread = [&](Value input) { return !needed[input.node().position]; };
  if (dead == 0 || dead == std::ranges::count_if(graph.inputs(), is_unread)) return;
  Graph::Nodes nodes = graph.take_nodes();
  for (auto& node : nodes) {
    prefetch_ahead(nodes, node->position);
    if (needed[node->position] || node->op.as<Input>()) graph.put_back(std::move(node));
  }
}

bool merge_duplicates(Graph& graph) {
  const auto hash = [](const Node* node) {
    size_t total = node->op.hash();
    for (const Value operand : node->operands) total = total * 31 + std::hash<Value>{}(operand);
    return total;
  };
  const auto same = [](const Node* a, const Node* b) {
    return a->operands == b->operands && a->op == b->op;
  };
  DenseMap<const Node*, Node*, decltype(hash), decltype(same)> firsts(graph.nodes().size());
  return rewrite_nodes(graph, [&](Node& node) {
    // Two markers on one value stand for two gradients.
    if (node.op.as<Input>() || node.op.as<Marker>()) return Values{};
    return firsts.insert(&node, &node).first->results();
  });
}

bool inline_calls(Graph& graph) {
  if (!graph.may_have<Call>()) return false;
  const std::function<Values(const Node&, const Values&)> copy = [&](const Node& node,
                                                                     const Values& operands) {
    const Call* call = node.op.as<Call>();
    return call ? inline_region(graph, *call->body, operands, copy)
                : graph.add(node.op, operands).results();
  };
  return rewrite_nodes(
      graph, [&](Node& node) { return node.op.as<Call>() ? copy(node, node.operands) : Values{}; });
}

bool remove_markers(Graph& graph) {
  if (!graph.may_have<Marker, StraightThrough>()) return false;
  return rewrite_nodes(graph, [](Node& node) {
    const bool is_marker = node.op.as<Marker>() || node.op.as<StraightThrough>();
    return is_marker ? Values{node.operands[0]} : Values{};
  });
}

}  // namespace taut
