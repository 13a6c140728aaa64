#include "ops/attention.hpp"

#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/random.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {
namespace {

Value weights_of(const Attention& op, const Values& in) {
  Value scores = matmul(in[0], transpose_matrices(in[1])) * op.scale;
  if (op.horizon >= 0) {
    const auto places = [&](int64_t count) { return iota(scores.graph(), count); };
    const Value last =
        unsqueeze(places(scores.shape().end()[-2]), 1) + static_cast<double>(op.horizon);
    scores = select(less(last, places(scores.shape().back())), -INFINITY, scores);
  }
  return emit(Softmax{scores.rank() - 1, static_cast<Softmax::Guard>(op.guard)},
              op.has_bias ? select(equal(in[3], -INFINITY), -INFINITY, scores + in[3]) : scores);
}

Value dropped(const Attention& op, const Values& in, Value x) {
  if (!op.has_dropout) return x;
  const size_t key = op.key_operand();
  return select(emit(Draw{x.shape()}, in[key], in[key + 1]), x * in[key + 2], 0);
}

Value spelled_out(const Attention& op, const Values& in) {
  return matmul(dropped(op, in, weights_of(op, in)), in[2]);
}

}  // namespace

TensorType Attention::infer(const Types& operands) const {
  require(operands.size() == key_operand() + (has_dropout ? 3 : 0),
          "attention has the wrong number of operands");
  require(0 <= guard && guard <= static_cast<int>(Softmax::Guard::any), "there is no guard {}",
          guard);
  require(horizon < 0 || !has_bias, "attention cannot have both a horizon and a bias");
  TensorType keys = operands[1];
  require_float(keys);
  require(keys.rank() >= 2, "the keys {} are no matrices", keys);
  std::swap(keys.shape.end()[-2], keys.shape.back());
  const TensorType scores = MatMul().infer(operands[0], keys);
  if (has_bias) require_type(operands[3], scores, "the bias");
  if (has_dropout) {
    Draw().infer({operands[key_operand()], operands[key_operand() + 1]});
    require_type(operands.back(), {scores.dtype, {}}, "the gain");
  }
  return MatMul().infer(scores, operands[2]);
}

Gradients Attention::gradient(const Backward& op) const {
  // The gradient of a bias is as large as the weights, so tiles would save nothing.
  for (size_t i = 3; i < op.inputs().size(); ++i) {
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
    const Value dweights = dropped(forward, in, matmul(dy, transpose_matrices(in[2])));
    const Value dscores = emit(SoftmaxGradient{dy.rank() - 1}, weights, dweights) * forward.scale;
    return Values{matmul(dscores, in[1]), matmul(transpose_matrices(dscores), in[0]),
                  matmul(transpose_matrices(dropped(forward, in, weights)), dy)};
  });
}

}  // namespace taut
