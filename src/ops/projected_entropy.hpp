#pragma once

#include "ir/graph.hpp"

namespace taut {

/// (x [rows, features], w [features, classes], bias [classes], labels [rows]) -> losses [rows]
///
/// The cross-entropy of the logits x w + bias, which never exist whole.
struct ProjectedEntropy {
  static constexpr std::string_view name = "projected_entropy";
  /// Whether a kernel may round the operands of its products to bf16.
  bool rounds = false;

  Fields fields() { return {{"rounds", &rounds}}; }
  TensorType infer(const TensorType& x, const TensorType& w, const TensorType& bias,
                   const TensorType& labels) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (ProjectedEntropy's operands) -> for each row (the log-sum-exp of its logits, the logit of its
/// label, the largest logit, the first class that has that)
///
/// A label that is no class has the logit 0, so the summaries of slices of the classes can be
/// joined. No gradient flows from the third and the fourth result.
///
/// A fifth operand, class_weights [classes], adds a fifth result: the sum of each row's logits with
/// those weights, which is all that label smoothing needs.
struct ProjectedSummary {
  static constexpr std::string_view name = "projected_summary";
  bool rounds = false;

  Fields fields() { return {{"rounds", &rounds}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (ProjectedEntropy's operands, dlosses) -> (losses, dx, dbias), and dw unless w is frozen.
/// The losses come for free, so merge_entropy_passes can drop the forward node.
///
/// For a ProjectedSummary, dlosses and the losses have two rows: one for the log-sum-exp, and one
/// for minus the label's logit. A third row is for the weighted sum of the logits, and then the
/// class weights follow dlosses.
///
/// If a total and a scalar factor follow the operands, the last result is total + factor * dw. A
/// factor of 0 adds nothing, whatever dw is.
struct ProjectedEntropyGradient {
  static constexpr std::string_view name = "projected_entropy_gradient";
  bool with_weights = true, rounds = false;
  /// The most rows whose logits a kernel may hold at once, or 0 for as many as it likes.
  int64_t chunk = 0;

  Fields fields() {
    return {{"with_weights", &with_weights}, {"rounds", &rounds}, {"chunk", &chunk}};
  }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
