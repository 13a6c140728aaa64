#pragma once

#include "import/onnx_node.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/shape.hpp"

// Gradients pass straight through quantisation: from where the integers become floats again, to the
// floats that they were rounded from.

namespace taut {

/// Notes what `integers` were before rounding, and returns them.
inline Value rounded_from(const OnnxNode& node, Value integers, Value unrounded) {
  if (unrounded && node.body().options.is_for_training)
    node.body().unrounded.emplace(integers, unrounded);
  return integers;
}

/// Null unless `x` was rounded from floats, or is a view of integers that were.
inline Value find_unrounded(const OnnxNode& node, Value x) {
  const auto& known = node.body().unrounded;
  if (known.contains(x)) return known.at(x);
  const Value source =
      !known.empty() && is_view(x.node().op) ? find_unrounded(node, x.operand(0)) : Value();
  return source ? x.graph().add(x.node().op, {source}).result() : source;
}

inline Value cast_through_rounding(const OnnxNode& node, Value x, DType to) {
  const Value unrounded = is_float(to) ? find_unrounded(node, x) : Value();
  return unrounded ? emit(StraightThrough{}, cast(x, to), cast(unrounded, to)) : cast(x, to);
}

}  // namespace taut
