#pragma once

#include <unordered_map>

#include "ir/graph.hpp"

// Gradients pass straight through quantisation: from where the integers become floats again, to the
// floats that they were rounded from.

namespace taut {

class Body;

/// The integers of one body that were rounded from floats, with those floats.
class Roundings {
 public:
  explicit Roundings(Body& body) : body_(body) {}

  /// Records that `integers` were rounded from `unrounded`, and returns `integers`.
  Value note(Value integers, Value unrounded);
  /// Records that `floats` is `integers` in f32, so that a cast needs no integers.
  void note_equal(Value integers, Value floats) { in_f32_.emplace(integers, floats); }
  /// Returns the floats behind `x`, or null unless it was rounded or only moves rounded values.
  Value unrounded(Value x);
  /// A cast whose gradient goes to what x was rounded from.
  Value cast(Value x, DType to);

 private:
  bool any() const;
  Value follow(Node& node);

  Body& body_;
  std::unordered_map<Value, Value> known_, in_f32_;
  size_t nodes_followed_ = 0;
};

}  // namespace taut
