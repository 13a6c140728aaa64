#pragma once

#include "ops/softmax.hpp"

namespace taut {

/// (q [..., m, d], k [..., n, d], v [..., n, e]) -> softmax(scale q k' + term + mask) v
///
/// The last axis before the matrices holds the heads. k and v may have fewer than q: each then
/// serves an equal run of neighbouring heads (grouped-query attention).
///
/// These operands follow in this order, each if its flag is set, and have q's leading axes:
///
///   bias [..., m or 1, n]   the mask inside the spans; 0 without it
///   spans i64[..., m, 2]    for each query, its first key and the end of its keys; all without it
///   fill [..., 1, n]        the mask outside the spans; -inf without it
///   dropout                 Draw's key and threshold, and the scalar gain of the kept weights
///
/// The last operand, if `has_term`, is a term [..., m or 1, n] such as a learnt bias. It is not
/// broadcast: each of its leading axes is q's or has the size 1, and its gradient has its shape. It
/// keeps the backward pass in tiles, which a gradient for the bias or the fill does not.
///
/// Causal order, a window, a cache's length and packed samples are spans, and padding is a bias of
/// one row. Where the mask is -inf, it hides even a score of NaN.
///
/// A pass finds the mask at `bias_operand` if `has_bias`, at `spans_operand()` if `has_spans`, and
/// at `fill_operand()` if `has_fill`. Each is usually a Broadcast of something much smaller.
struct Attention {
  static constexpr std::string_view name = "attention";

  /// Where the mask takes a score's place and is not added to it, so that the score has no
  /// gradient: nowhere, where it is at most hiding_bias, or outside the spans.
  enum Replaces : uint8_t { none, hidden, outside };

  double scale = 1;
  /// A Softmax::Guard.
  int guard = 0;
  bool has_bias = false, has_dropout = false, has_spans = false, has_fill = false;
  int replaces = none;
  /// Whether a kernel may round the operands of its products to bf16.
  bool rounds = false;
  bool has_term = false;
  /// Whether the term counts as 0, and so has no gradient, where the mask is at most hiding_bias.
  bool hides_term = false;

  /// A mask at or below this gives a weight of exactly 0, unless its whole row is so low.
  static constexpr float hiding_bias = -1e30F;

  Fields fields() {
    return {{"scale", &scale},          {"guard", &guard},     {"bias", &has_bias},
            {"dropout", &has_dropout},  {"spans", &has_spans}, {"fill", &has_fill},
            {"replaces", &replaces},    {"rounds", &rounds},   {"term", &has_term},
            {"hides_term", &hides_term}};
  }
  TensorType infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  static constexpr size_t bias_operand = 3;
  size_t spans_operand() const { return bias_operand + (has_bias ? 1 : 0); }
  size_t fill_operand() const { return spans_operand() + (has_spans ? 1 : 0); }
  size_t key_operand() const { return fill_operand() + (has_fill ? 1 : 0); }
  size_t term_operand() const { return key_operand() + (has_dropout ? 3 : 0); }
};

/// How many heads of queries share each head of keys, given the shapes of q and k.
int64_t group_size(const Shape& queries, const Shape& keys);

/// (Attention's operands, dy) -> (dq, dk, dv, maybe dterm). It computes the weights again, so none
/// are kept.
struct AttentionGradient {
  static constexpr std::string_view name = "attention_gradient";
  Attention forward;
  /// Whether the term's gradient is a result.
  bool learns_term = false;

  Fields fields();
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

/// An Attention of which only some queries and keys exist, packed into rows:
///
///   (q [p, heads, d], k [r, key heads, d], v [r, key heads, e], the dense op's other operands,
///    query rows i64[p], key rows i64[r]) -> [p, heads, e]
///
/// The dense op's leading axes, flattened, are samples by heads. A row's number is sample * m +
/// position for a query, and sample * n + position for a key. The numbers ascend, except that the
/// last one may repeat to fill the list. Such a filler query gets a copy of the result that it
/// repeats. Otherwise fillers are ignored, as are their gradients, and they get gradients of 0.
///
/// An absent key has k = v = 0. The mask must hide it from each query, since a kernel may skip it.
/// Results and dropout are then those of the dense op at these rows.
struct PackedAttention {
  static constexpr std::string_view name = "packed_attention";
  Attention dense;
  /// The shape of the dense op's scores, [..., m, n].
  Shape scores;
  int64_t samples = 1;

  Fields fields();
  TensorType infer(const Types& operands) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (PackedAttention's operands, dy) -> (dq, dk, dv, maybe dterm)
struct PackedAttentionGradient {
  static constexpr std::string_view name = "packed_attention_gradient";
  PackedAttention forward;
  /// Whether the term's gradient is a result.
  bool learns_term = false;

  Fields fields();
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation& op) const;
};

/// Returns the PackedAttention that has the attributes, the mask, the dropout and the term of
/// `dense`, which is the result of an Attention.
Value packed_attention(Value dense, int64_t samples, Value q, Value k, Value v, Value query_rows,
                       Value key_rows);

}  // namespace taut
