#pragma once

#include "ir/graph.hpp"

namespace taut {

/// (x [rows, features], w [features, classes], bias [classes], labels [rows]) -> losses [rows]
///
/// The cross-entropy of the logits x w + bias, which never exist whole.
struct ProjectedEntropy {
  static constexpr std::string_view name = "projected_entropy";

  TensorType infer(const TensorType& x, const TensorType& w, const TensorType& bias,
                   const TensorType& labels) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (ProjectedEntropy's operands, dlosses) -> (losses, dx, dbias), and dw unless w is frozen.
/// The losses come for free, so merge_entropy_passes can drop the forward node.
struct ProjectedEntropyGradient {
  static constexpr std::string_view name = "projected_entropy_gradient";
  bool with_weights = true;

  Fields fields() { return {{"with_weights", &with_weights}}; }
  Types infer(const TensorType& x, const TensorType& w, const TensorType& bias,
              const TensorType& labels, const TensorType& dlosses) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
