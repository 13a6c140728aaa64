#pragma once

#include <string>

#include "ir/graph.hpp"

// Primitives that refuse a run. As gates, they keep it from writing state. Their kernels report the
// first bad element in the back end's Status, and `evaluate` throws the InputError for it.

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
  int64_t lowest(DType dtype) const { return kind != "index" || is_unsigned(dtype) ? 0 : -size; }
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

/// Returns the name of the graph input that `x` is a view or a cast of, or else the nearest name.
std::string user_name(Value x);

/// Makes indices into an axis of `size` safe for the primitives of indexing.hpp.
Value check_index(Value indices, int64_t size);
/// Allows the integers from 0 to `most`. The `kind` is a word such as "length".
Value check_range(Value numbers, int64_t most, std::string kind);
Value check_labels(Value labels, int64_t classes, std::string subject);
Value check_finite(Value x, std::string subject);

}  // namespace taut
