#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/dense_map.hpp"
#include "ir/search.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/shape.hpp"

// These helpers serve the passes that match patterns.

namespace taut {

inline bool only_regroups_rows(Value y) {
  return y.defined_by<Reshape>() && y.rank() > 0 && y.operand(0).rank() > 0 &&
         y.shape().back() == y.operand(0).shape().back();
}

/// Removes one constant factor or divisor from x, and multiplies `scale` by it.
inline Value without_factor(Value x, double& scale) {
  const bool divides = applies(x, Function::div);
  if (!divides && !applies(x, Function::mul)) return x;
  for (const int side : {1, 0}) {
    if (divides && side == 0) break;
    const std::optional<double> factor = uniform_value(x.operand(side));
    if (!factor || !std::isnormal(*factor)) continue;
    scale *= divides ? 1 / *factor : *factor;
    return x.operand(1 - side);
  }
  return x;
}

/// Whether y repeats one row along its last axis.
inline bool is_one_row(Value y) {
  return y.defined_by<Broadcast>() && y.operand(0).rank() > 0 &&
         y.operand(0).size() == y.shape().back() && y.operand(0).shape().back() == y.shape().back();
}

/// The first result of rule(a, b) for the operands of a sum or a product, in either order.
template <class Rule>
Value in_either_order(Value y, Function function, const Rule& rule) {
  if (!applies(y, function)) return {};
  const Value result = rule(y.operand(0), y.operand(1));
  return result ? result : rule(y.operand(1), y.operand(0));
}

/// Holds each node's use count from before a rewrite, by address, since positions change in one.
class UseCounts {
 public:
  explicit UseCounts(const Graph& graph) {
    const std::vector<int> counts = use_counts(graph);
    counts_.reserve(counts.size());
    for (size_t i = 0; i < counts.size(); ++i) counts_.insert(graph.nodes()[i].get(), counts[i]);
  }

  /// Returns 0 for a node that the rewrite has added.
  int of(Value x) const { return counts_.contains(&x.node()) ? counts_.at(&x.node()) : 0; }

 private:
  DenseMap<const Node*, int> counts_;
};

template <class Primitive>
bool has_node(const Graph& graph) {
  const auto is_one = [](const OwnedNode& node) { return node->op.as<Primitive>() != nullptr; };
  return graph.may_have<Primitive>() && std::ranges::any_of(graph.nodes(), is_one);
}

}  // namespace taut
