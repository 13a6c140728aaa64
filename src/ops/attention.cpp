#include "ops/attention.hpp"

#include <cmath>

#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {
namespace {

/// Operand `index`, which is k or v, with a head for each of q's.
Value for_each_head(const Values& in, size_t index) {
  const Value x = in[index];
  const int64_t copies = group_size(in[0].shape(), x.shape());
  if (copies == 1) return x;
  const int axis = x.rank() - 2;
  return reshape(broadcast_to(unsqueeze(x, axis), with_axis(x.shape(), axis, copies)),
                 joined(part_of(in[0].shape(), 0, axis), part_of(x.shape(), axis)));
}

/// The gradient of x, given that of for_each_head.
Value summed_over_groups(Value gradient, Value x) {
  const int64_t copies = group_size(gradient.shape(), x.shape());
  if (copies == 1) return gradient;
  const int axis = x.rank() - 2;
  return reshape(sum(reshape(gradient, with_axis(x.shape(), axis, copies)), {axis}), x.shape());
}

Value is_inside(const Attention& op, const Values& in) {
  const Value spans = in[op.spans_operand()], key = iota(spans.graph(), in[1].shape().end()[-2]);
  const int last = spans.rank() - 1;
  return logical_and(less_equal(slice_axis(spans, last, 0, 1), key),
                     less(key, slice_axis(spans, last, 1, 1)));
}

Value mask_of(const Attention& op, const Values& in) {
  const Value bias =
      op.has_bias ? in[Attention::bias_operand] : full(in[0].graph(), {in[0].dtype(), {}}, 0);
  if (!op.has_spans) return bias;
  return select(is_inside(op, in), bias, op.has_fill ? Term(in[op.fill_operand()]) : -INFINITY);
}

/// The scores or their gradients, with zeros where the mask replaces them.
Value unless_replaced(const Attention& op, const Values& in, Value x) {
  if (op.replaces == Attention::none) return x;
  if (op.replaces == Attention::outside) return select(is_inside(op, in), x, 0);
  return select(less_equal(mask_of(op, in), Attention::hiding_bias), 0, x);
}

Value weights_of(const Attention& op, const Values& in) {
  Value scores = matmul(in[0], transpose_matrices(for_each_head(in, 1))) * op.scale;
  if (op.has_bias || op.has_spans) {
    const Value mask = mask_of(op, in);
    scores = select(equal(mask, -INFINITY), -INFINITY, unless_replaced(op, in, scores) + mask);
  }
  return emit(Softmax{scores.rank() - 1, static_cast<Softmax::Guard>(op.guard)}, scores);
}

Value dropped(const Attention& op, const Values& in, Value x) {
  if (!op.has_dropout) return x;
  const size_t key = op.key_operand();
  return select(emit(Draw{x.shape()}, in[key], in[key + 1]), x * in[key + 2], 0);
}

Value spelled_out(const Attention& op, const Values& in) {
  return matmul(dropped(op, in, weights_of(op, in)), for_each_head(in, 2));
}

}  // namespace

int64_t group_size(const Shape& queries, const Shape& keys) {
  if (queries.size() < 3 || keys.size() < 3 || keys.end()[-3] == 0) return 1;
  return std::max<int64_t>(queries.end()[-3] / keys.end()[-3], 1);
}

TensorType Attention::infer(const Types& operands) const {
  require(operands.size() == key_operand() + (has_dropout ? 3 : 0),
          "attention has the wrong number of operands");
  require(0 <= guard && guard <= static_cast<int>(Softmax::Guard::any), "there is no guard {}",
          guard);
  require(none <= replaces && replaces <= outside, "there is no way {} to replace scores",
          replaces);
  require(has_spans || (!has_fill && replaces != outside), "attention lacks its spans");
  TensorType keys = operands[1], values = operands[2];
  require_float(keys);
  require(keys.rank() >= 2 && values.rank() == keys.rank(),
          "the keys {} and the values {} are no stacks of matrices", keys, values);
  if (const int64_t copies = group_size(operands[0].shape, keys.shape); copies > 1) {
    keys.shape.end()[-3] *= copies;
    values.shape.end()[-3] *= copies;
  }
  std::swap(keys.shape.end()[-2], keys.shape.back());
  const TensorType scores = MatMul().infer(operands[0], keys);
  TensorType row = scores, spans = {DType::i64, scores.shape};
  row.shape.end()[-2] = 1;
  spans.shape.back() = 2;
  if (has_bias && operands[bias_operand] != row)
    require_type(operands[bias_operand], scores, "the bias");
  if (has_spans) require_type(operands[spans_operand()], spans, "the spans");
  if (has_fill) require_type(operands[fill_operand()], row, "the fill");
  if (has_dropout) {
    Draw().infer({operands[key_operand()], operands[key_operand() + 1]});
    require_type(operands.back(), {scores.dtype, {}}, "the gain");
  }
  return MatMul().infer(scores, values);
}

Gradients Attention::gradient(const Backward& op) const {
  // The gradient of a bias is as large as the weights, so tiles would save nothing.
  for (size_t i = bias_operand; i < op.inputs().size(); ++i) {
    if (!op.needs(i)) continue;
    const size_t first = op.input().graph().nodes().size();
    return op.through(first, {spelled_out(*this, op.inputs())});
  }
  Values operands = op.inputs();
  operands.push_back(op.output_gradient());
  return emit_all(AttentionGradient{*this}, operands);
}

void Attention::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) { return Values{spelled_out(*this, in)}; });
}

Types AttentionGradient::infer(const Types& operands) const {
  require(!operands.empty(), "the output's gradient is missing");
  require_type(operands.back(), forward.infer({operands.begin(), operands.end() - 1}),
               "the output's gradient");
  return {operands[0], operands[1], operands[2]};
}

void AttentionGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    const Value dy = in.back(), weights = weights_of(forward, in);
    const Value dweights =
        dropped(forward, in, matmul(dy, transpose_matrices(for_each_head(in, 2))));
    const Value dscores = unless_replaced(
        forward, in, emit(SoftmaxGradient{dy.rank() - 1}, weights, dweights) * forward.scale);
    const Value dk = matmul(transpose_matrices(dscores), in[0]),
                dv = matmul(transpose_matrices(dropped(forward, in, weights)), dy);
    return Values{matmul(dscores, for_each_head(in, 1)), summed_over_groups(dk, in[1]),
                  summed_over_groups(dv, in[2])};
  });
}

}  // namespace taut
