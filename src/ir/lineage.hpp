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

/// Returns operand `index` of x's node if that is this primitive, and otherwise x.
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

/// Returns the state or the constant that x is or rearranges, or null.
Value root_weight(Value x);

/// Searches depth first from x through the operands of each value that `crosses` accepts, and
/// returns the first value that passes the test.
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

  /// Returns all uses that pass the test. No node is listed twice.
  std::vector<Use> all(Value x, const Test& test) const { return search(x, test, SIZE_MAX); }
  Use first(Value x, const Test& test) const;
  /// Returns the first use of x's root weight that passes the test.
  Use of_weight(Value x, const Test& test) const { return first(root_weight(x), test); }

 private:
  std::vector<Use> search(Value x, const Test& test, size_t most) const;

  std::unordered_map<Value, std::vector<Use>> uses_;
};

}  // namespace taut
