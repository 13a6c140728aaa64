#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace taut {

/// (condition, operands...) -> the results of one branch. The condition is a bool scalar; both
/// branches take all the other operands, and give results of the same types.
struct If {
  static constexpr std::string_view name = "if";
  Region then_body;
  Region else_body;

  Fields fields() { return {{"then", &then_body}, {"else", &else_body}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Runs `body` while the condition holds, at most `trips` times.
///
///   operands      trips (i64 scalar), condition (bool scalar), carried..., captured...
///   body inputs   iteration (i64 scalar), condition, carried..., captured...
///   body outputs  condition, carried...
///   results       carried...
///
/// What ONNX calls a scan output is a carried value that the body fills with SetRow.
struct Loop {
  static constexpr std::string_view name = "loop";
  Region body;
  /// The most trips that there is room for, or -1 if nothing needs a limit. A loop that would go
  /// on past it is refused with a TripLimitError.
  int64_t max_trips = -1;

  Fields fields() { return {{"max_trips", &max_trips}, {"body", &body}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// A Loop's operands, and its body's inputs, begin with the trip count and the condition.
inline constexpr size_t first_carried = 2;

class TripLimitError : public InputError {
 public:
  using InputError::InputError;
};

/// Throws if a loop with this limit may not start trip number `iteration`, counted from 0.
void require_trip_allowed(int64_t iteration, int64_t max_trips);

/// (stack, index, row) -> the stack with stack[index] replaced. The index is an i64 scalar in
/// range.
struct SetRow {
  static constexpr std::string_view name = "set_row";

  TensorType infer(const TensorType& stack, const TensorType& index, const TensorType& row) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
