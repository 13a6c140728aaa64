#include "ir/search.hpp"

#include <algorithm>
#include <unordered_set>

#include "ir/prefetch.hpp"

namespace taut {

std::vector<bool> needed_nodes(const Graph& graph) {
  std::vector<bool> needed(graph.nodes().size());
  for (const Value root : graph.roots()) needed[root.node().position] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    prefetch_ahead(graph.nodes(), i, Direction::backward);
    if (!needed[i]) continue;
    for (const Value operand : graph.nodes()[i]->operands) needed[operand.node().position] = true;
  }
  return needed;
}

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> uses(graph.nodes().size());
  for (const Value root : graph.roots()) ++uses[root.node().position];
  for (const auto& node : graph.nodes()) {
    prefetch_ahead(graph.nodes(), node->position);
    for (const Value operand : node->operands) ++uses[operand.node().position];
  }
  return uses;
}

std::vector<bool> dependents_of(const Graph& graph, const std::function<bool(Value)>& is_source) {
  std::vector<bool> depends;
  const auto passes_it_on = [&](Value x) -> bool { return depends[x.node().position]; };
  for (const auto& node : graph.nodes()) {
    prefetch_ahead(graph.nodes(), node->position);
    depends.push_back(node->op.as<Input>() ? is_source(node->result())
                                           : std::ranges::any_of(node->operands, passes_it_on));
  }
  return depends;
}

std::vector<bool> find_activations(const Graph& graph) {
  const auto is_data = [](Value input) { return input.defined_by<Input>()->role == Role::data; };
  std::vector<bool> on_both = dependents_of(graph, is_data);
  const std::vector<bool> on_weights = dependents_of(graph, std::not_fn(is_data));
  for (size_t i = 0; i < on_both.size(); ++i) on_both[i] = on_both[i] && on_weights[i];
  return on_both;
}

bool any_within(const Op& op, const std::function<bool(const Op&)>& test) {
  std::vector<const Op*> pending = {&op};
  std::unordered_set<Region> seen;
  while (!pending.empty()) {
    const Op& next = *pending.back();
    pending.pop_back();
    if (test(next)) return true;
    for (const Region& region : next.regions()) {
      if (!seen.insert(region).second) continue;
      for (const auto& node : region->nodes()) pending.push_back(&node->op);
    }
  }
  return false;
}

}  // namespace taut
