#pragma once

#include "base/dense_map.hpp"
#include "ir/graph.hpp"

namespace taut {

/// Whether the node can be part of a Map that has a kernel: it is elementwise, and in f32 and bool
/// but for results that it rounds to 16 bits.
bool is_fusible(const Node& node);

/// Collects fusible nodes in the body of one Map.
class MapBuilder {
 public:
  /// Returns the scalar for a value in the body. Unless the value is made there or is one number,
  /// it becomes an operand.
  Value scalar_for(Value value);
  /// Makes `view` another name for `source`.
  void alias(Value view, Value source) { scalars_.insert(view, scalar_for(source)); }
  void add(Node& node);

  const Values& operands() const { return operands_; }
  Region finish(const Values& results) &&;

 private:
  Graph body_;
  Values operands_;
  DenseMap<Value, Value> scalars_;
};

}  // namespace taut
