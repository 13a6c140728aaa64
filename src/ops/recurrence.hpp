#pragma once

#include "ir/graph.hpp"

namespace taut {

/// A recurrent layer in one direction. Each step adds the first state times the transposed weights
/// to its addends, which gives a sum for each gate. `cell`, a Map's body, does the rest.
///
///   operands      addends [time, batch, gates * units], weights [gates * units, units],
///                 states [batch, units]..., sequences [time, batch, units]...
///   cell inputs   sums..., states..., sequences...
///   cell outputs  y, states...
///   results       y [time, batch, units], the last states...
///
/// With `keeps`, the results go on with all sums, and for each state its value before every step.
struct Recurrence {
  static constexpr std::string_view name = "recurrence";
  Region cell;
  bool is_reversed = false, keeps = false;

  Fields fields() { return {{"reversed", &is_reversed}, {"keeps", &keeps}, {"cell", &cell}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Takes the steps of a Recurrence in the opposite order, from what that has kept.
///
///   operands      sums, weights, the last states' gradients..., and as sequences: the kept
///                 states..., the Recurrence's sequences..., dy
///   cell inputs   sums..., the states' gradients..., sequences...
///   cell outputs  dsums..., the states' gradients but for what passes the weights..., more...
///   results       dsums, the first states' gradients..., more [time, batch, units]...
struct RecurrenceGradient {
  static constexpr std::string_view name = "recurrence_gradient";
  Region cell;
  bool is_reversed = false;

  Fields fields() { return {{"reversed", &is_reversed}, {"cell", &cell}}; }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

/// The sizes that the operands of a Recurrence or its gradient imply. Throws unless they agree.
struct RecurrenceSizes {
  explicit RecurrenceSizes(const Types& operands);

  int64_t steps, batch, units, gates, states = 0, sequences = 0;
};

}  // namespace taut
