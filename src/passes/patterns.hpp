#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "ir/search.hpp"
#include "ops/elementwise.hpp"
#include "ops/shape.hpp"

// What the passes that look for a pattern have in common.

namespace taut {

inline bool applies(Value y, Function function) {
  const Elementwise* op = y.defined_by<Elementwise>();
  return op && op->function == function;
}

inline bool only_regroups_rows(Value y) {
  return y.defined_by<Reshape>() && y.rank() > 0 && y.operand(0).rank() > 0 &&
         y.shape().back() == y.operand(0).shape().back();
}

/// How often each node was read when a rewrite began, during which positions change.
class Readers {
 public:
  explicit Readers(const Graph& graph) {
    const std::vector<int> counts = use_counts(graph);
    counts_.reserve(counts.size());
    for (const auto& node : graph.nodes()) counts_.emplace(node.get(), counts[node->position]);
  }

  /// 0 for a new node.
  int of(Value x) const { return counts_.contains(&x.node()) ? counts_.at(&x.node()) : 0; }

 private:
  std::unordered_map<const Node*, int> counts_;
};

template <class Test>
bool has_node(const Graph& graph, const Test& test) {
  return std::ranges::any_of(graph.nodes(), [&](const auto& node) { return test(node->op); });
}

}  // namespace taut
