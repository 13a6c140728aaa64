#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

// Searches from a value to its weight, and from a weight to its users. Each stays within one graph,
// visits a value once, and gives null or nothing if it fails. The update after several
// micro-batches is outside their loop's body, so no search passes from the one to the other.

namespace taut {

/// Whether x holds all of its operand's elements, and only their order or shape differs.
bool is_rearranged(Value x);

/// Operand `index` of the node that made x if that is this primitive, and otherwise x.
template <class Primitive>
Value skip(Value x, size_t index = 0) {
  return x.defined_by<Primitive>() ? x.operand(index) : x;
}

/// Follows first operands back from x for as long as one of these primitives made the value.
template <class... Primitives>
Value skip_all(Value x) {
  while ((x.defined_by<Primitives>() || ...)) x = x.operand(0);
  return x;
}

/// The state or the constant that x is, or rearranges.
Value root_weight(Value x);

/// The first value that passes the test, depth first from x through the operands of the values
/// that the search `crosses`.
Value first_producer(Value x, const std::function<bool(Value)>& test,
                     const std::function<bool(Value)>& crosses);

/// One operand of one node.
struct Use {
  Node* node = nullptr;
  size_t operand = 0;

  Value value() const { return node->operands[operand]; }
  explicit operator bool() const { return node != nullptr; }
};

/// The readers that a graph's values have now. Its searches are breadth first, and pass through the
/// nodes that only rearrange.
class Consumers {
 public:
  using Test = std::function<bool(Use)>;

  explicit Consumers(const Graph& graph);

  /// No node is listed twice.
  std::vector<Use> all(Value x, const Test& test) const { return search(x, test, SIZE_MAX); }
  Use first(Value x, const Test& test) const;
  /// The first among the users of x's root weight.
  Use of_weight(Value x, const Test& test) const { return first(root_weight(x), test); }

 private:
  std::vector<Use> search(Value x, const Test& test, size_t most) const;

  std::unordered_map<Value, std::vector<Use>> uses_;
};

}  // namespace taut
