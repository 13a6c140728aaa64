#include <algorithm>
#include <unordered_set>

#include "ir/prefetch.hpp"
#include "ir/rewrite.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "passes/map_builder.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

// Keeps the tiles of one Map in the first-level cache, and the recomputation in a gradient cheap.
constexpr size_t max_group_size = 48;

bool reads_several_tensors(const Node& node) {
  Value first;
  for (const Value operand : node.operands) {
    if (operand.defined_by<Broadcast>()) continue;
    if (first && operand != first) return true;
    first = operand;
  }
  return false;
}

using Members = SmallVector<Node*, 2>;

/// By the position of each node that ends a group: the group's nodes, last first. A node joins a
/// group if all its readers are in it, so only the last node's results leave a group, and no cycle
/// can form.
std::vector<Members> find_groups(const Graph& graph) {
  const Graph::Nodes& nodes = graph.nodes();
  std::vector<int> kernels_before(nodes.size() + 1);
  for (const auto& node : nodes) {
    prefetch_ahead(nodes, node->position);
    const bool is_kernel = !node->operands.empty() && !is_view(node->op) && !is_fusible(*node);
    kernels_before[node->position + 1] = kernels_before[node->position] + is_kernel;
  }

  // The one group that reads each node: null before the first reader, and itself if there is none.
  std::vector<const Node*> reader(nodes.size());
  const auto read = [&](Value value, const Node* group) {
    const Node*& known = reader[value.node().position];
    known = group && (!known || known == group) ? group : &value.node();
  };
  for (const Value root : graph.roots()) read(root, nullptr);

  std::vector<Members> groups(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    prefetch_ahead(nodes, i, Direction::backward);
    Node& node = *nodes[i];
    const Node* group = nullptr;
    if (is_fusible(node)) {
      group = reader[i] ? reader[i] : &node;
      // Putting off a node that folds two tensors into one would keep both alive meanwhile.
      const bool holds_more =
          kernels_before[group->position] > kernels_before[i] && reads_several_tensors(node);
      if (holds_more || groups[group->position].size() >= max_group_size) group = &node;
      groups[group->position].push_back(&node);
    }
    for (const Value operand : node.operands) read(operand, group);
  }
  return groups;
}

/// The group's nodes as they are now, since their operands may have been fused already.
/// Equal groups share one body from `maps`, which keeps a deep model's graph small.
Values emit_map(Graph& graph, const Members& members, std::unordered_set<Op>& maps) {
  MapBuilder map;
  for (auto member = members.rbegin(); member != members.rend(); ++member) map.add(**member);
  const Values operands = map.operands();
  if (operands.empty()) return {};
  return graph.add(*maps.emplace(Map{std::move(map).finish(members[0]->results())}).first, operands)
      .results();
}

}  // namespace

bool fuse_elementwise(Graph& graph) {
  const std::vector<Members> groups = find_groups(graph);
  std::unordered_set<Op> maps;
  auto next = groups.begin();
  return rewrite_nodes(graph, [&](Node&) {
    const Members& members = *next++;
    return members.size() > 1 ? emit_map(graph, members, maps) : Values{};
  });
}

}  // namespace taut
