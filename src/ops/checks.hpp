#pragma once

#include <string>

#include "ir/graph.hpp"

// Primitives that refuse a run by throwing InputError. As gates, they keep it from writing state.

namespace taut {

/// Turns integers into i64 indices from 0 to size - 1, and refuses any that is out of range.
struct CheckIndex {
  static constexpr std::string_view name = "check_index";
  int64_t size = 0;
  /// What the integers are, such as "label" or "length". Only an "index" may be negative, and then
  /// counts from the end.
  std::string kind = "index";
  /// The user's name for the indices.
  std::string subject;

  Fields fields() { return {{"size", &size}, {"kind", &kind}, {"subject", &subject}}; }
  TensorType infer(const TensorType& indices) const;
  void evaluate(const Evaluation& op) const;
};

/// Passes its operand on, and refuses an infinity or a NaN.
struct CheckFinite {
  static constexpr std::string_view name = "check_finite";
  std::string subject;

  Fields fields() { return {{"subject", &subject}}; }
  TensorType infer(const TensorType& x) const;
  void evaluate(const Evaluation& op) const;
};

/// Whether the op, or one in its regions, is a CheckIndex, a CheckTargets, an Abort or a Loop with
/// a limit.
bool checks_its_operands(const Op& op);

/// The name of the graph input that `x` is a view or a cast of, or else its nearest own name.
std::string user_name(Value x);

/// Indices into an axis of `size`, made safe for the primitives of indexing.hpp.
Value check_index(Value indices, int64_t size);
/// Integers from 0 to `most`, of a `kind` such as "length".
Value check_range(Value numbers, int64_t most, std::string kind);
Value check_labels(Value labels, int64_t classes, std::string subject);
Value check_finite(Value x, std::string subject);

}  // namespace taut
