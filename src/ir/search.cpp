#include "ir/search.hpp"

namespace taut {

std::vector<bool> needed_nodes(const Graph& graph) {
  std::vector<bool> needed(graph.nodes().size());
  for (const Value root : graph.roots()) needed[root.node().position] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    if (!needed[i]) continue;
    for (const Value operand : graph.nodes()[i]->operands) needed[operand.node().position] = true;
  }
  return needed;
}

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> uses(graph.nodes().size());
  for (const Value root : graph.roots()) ++uses[root.node().position];
  for (const auto& node : graph.nodes()) {
    for (const Value operand : node->operands) ++uses[operand.node().position];
  }
  return uses;
}

}  // namespace taut
