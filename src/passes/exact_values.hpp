#pragma once

#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// Finds the values that 16 bits would ruin: angles, indices, and what those are computed from by
/// moving, adding and scaling. Their error must be small beside 1, however large they are.
class ExactValues {
 public:
  using Set = std::unordered_set<Value>;
  /// For each output of a graph: whether it must be exact.
  using Wanted = std::vector<bool>;

  /// Returns the graph's values that must be exact, including those that its regions need.
  Set in(const Graph& graph, const Wanted& outputs);
  /// Returns what a Call, an If, a Loop or a Map wants of its regions' outputs.
  Wanted wanted_of_regions(Node& site, const Set& exact);

 private:
  const Wanted& inputs_of(const Region& region, const Wanted& outputs);
  void add_operands(Node& node, Set& exact);

  std::map<std::pair<Region, Wanted>, Wanted> known_inputs_;
};

/// Whether x holds whole numbers, such as positions, that 16 bits may not represent exactly.
bool holds_positions(Value x);

}  // namespace taut
