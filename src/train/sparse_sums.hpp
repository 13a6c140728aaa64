#pragma once

#include "ir/rewrite.hpp"

namespace taut {

/// Adds gradients to their accumulators part by part, so that an embedding's never exists as a
/// table of its own: a gather's rows are scattered, and the fused projection adds in place.
class SparseSums {
 public:
  /// Whether the gradient has a part that can be added in one of these ways.
  static bool suits(Value gradient);

  /// Returns total + factor * x. The factor is a scalar; where it is 0, even a NaN adds nothing.
  /// `is_early` is false if the total may depend on the backward pass.
  Value add(Value total, Value x, Value factor, bool is_early = true);

  /// Call this when the graph has its outputs. It leaves each projection with one node.
  void finish(Graph& graph) const;

 private:
  Replacements replacements_;
};

}  // namespace taut
