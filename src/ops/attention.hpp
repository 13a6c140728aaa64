#pragma once

#include "ops/softmax.hpp"

namespace taut {

/// (q [..., m, d], k [..., n, d], v [..., n, e]) -> softmax(scale q k' + bias) v
///
/// The bias [..., m, n] follows if there is one; where it is -inf, it hides even a score of NaN.
/// With dropout, then come Draw's key and threshold, and
/// the scalar gain of the weights that are kept.
struct Attention {
  static constexpr std::string_view name = "attention";
  double scale = 1;
  /// A Softmax::Guard.
  int guard = 0;
  bool has_bias = false, has_dropout = false;
  /// Unless it is -1, query i sees only the keys up to i + horizon.
  int64_t horizon = -1;
  /// Whether a kernel may round the operands of its products to bf16.
  bool rounds = false;

  /// A bias below this gives a weight of exactly 0, unless its whole row is so low.
  static constexpr float hiding_bias = -1e30F;

  Fields fields() {
    return {{"scale", &scale},         {"guard", &guard},     {"bias", &has_bias},
            {"dropout", &has_dropout}, {"horizon", &horizon}, {"rounds", &rounds}};
  }
  TensorType infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  size_t key_operand() const { return has_bias ? 4 : 3; }
};

/// (Attention's operands, dy) -> (dq, dk, dv). It computes the weights again, so none are kept.
struct AttentionGradient {
  static constexpr std::string_view name = "attention_gradient";
  Attention forward;

  Fields fields() { return forward.fields(); }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
