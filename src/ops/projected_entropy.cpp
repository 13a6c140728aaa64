#include "ops/projected_entropy.hpp"

#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

Value logits_of(const Values& in) { return matmul(in[0], in[1]) + in[2]; }

/// [rows, 1]
Value is_class(Value labels, Value logits) {
  return unsqueeze(logical_and(less_equal(0, labels), less(labels, logits.shape()[1])), 1);
}
Value safe_labels(Value labels, Value logits) {
  return select(is_class(labels, logits), unsqueeze(labels, 1), 0);
}

Value score_of(Value logits, Value labels) {
  const Value score = gather_elements(logits, safe_labels(labels, logits), 1);
  return pick(select(is_class(labels, logits), score, 0), 1, 0);
}

Value over_classes(Reduction kind, Value logits) { return pick(reduce(kind, logits, {1}), 1, 0); }

Value losses_of(Value logits, Value labels) {
  return over_classes(Reduction::log_sum_exp, logits) - score_of(logits, labels);
}

Gradients gradients_for(const Backward& op, Value dlosses) {
  const Values operands = joined({op.inputs(), {dlosses}});
  const Values results = emit_all(ProjectedEntropyGradient{op.needs(1)}, operands);
  return {results[1], op.needs(1) ? results[3] : Value(), results[2]};
}

}  // namespace

TensorType ProjectedEntropy::infer(const TensorType& x, const TensorType& w, const TensorType& bias,
                                   const TensorType& labels) const {
  require_float(x);
  const TensorType logits = MatMul().infer(x, w);
  require(logits.rank() == 2, "{} is no matrix", x);
  require_type(bias, {x.dtype, {logits.shape[1]}}, "the bias");
  require_type(labels, {DType::i64, {logits.shape[0]}}, "the labels");
  return {x.dtype, labels.shape};
}

Gradients ProjectedEntropy::gradient(const Backward& op) const {
  return gradients_for(op, op.output_gradient());
}

void ProjectedEntropy::evaluate(const Evaluation& op) const {
  evaluate_as(op, [](const Values& in) { return Values{losses_of(logits_of(in), in[3])}; });
}

Types ProjectedSummary::infer(const TensorType& x, const TensorType& w, const TensorType& bias,
                              const TensorType& labels) const {
  const TensorType row = ProjectedEntropy().infer(x, w, bias, labels);
  return {row, row, row, labels};
}

Gradients ProjectedSummary::gradient(const Backward& op) const {
  const auto seed = [&](size_t result) {
    return op.output_gradient(result) ? op.output_gradient(result) : full_like(op.output(), 0);
  };
  return gradients_for(op, stack({seed(0), -seed(1)}));
}

void ProjectedSummary::evaluate(const Evaluation& op) const {
  evaluate_as(op, [](const Values& in) {
    const Value logits = logits_of(in);
    return Values{over_classes(Reduction::log_sum_exp, logits), score_of(logits, in[3]),
                  over_classes(Reduction::max, logits), pick(arg_max(logits, 1), 1, 0)};
  });
}

Types ProjectedEntropyGradient::infer(const Types& operands) const {
  require(operands.size() == 5 || (with_weights && operands.size() == 7),
          "{} has the wrong number of operands", name);
  const TensorType &x = operands[0], &w = operands[1], &bias = operands[2], &dlosses = operands[4];
  const TensorType losses = ProjectedEntropy().infer(x, w, bias, operands[3]);
  if (dlosses != TensorType{losses.dtype, with_axis(losses.shape, 0, 2)})
    require_type(dlosses, losses, "the losses' gradient");
  if (operands.size() > 5) {
    require_type(operands[5], w, "the total");
    require_type(operands[6], {w.dtype, {}}, "the factor");
  }
  return with_weights ? Types{losses, x, bias, w} : Types{losses, x, bias};
}

void ProjectedEntropyGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    const Value logits = logits_of(in), weights = broadcast_to(in[4], {2, in[3].size()});
    const Value weight = unsqueeze(pick(weights, 0, 0), 1);
    const Value pull = select(is_class(in[3], logits), -unsqueeze(pick(weights, 0, 1), 1), 0);
    const Value spread = select(equal(weight, 0), 0, softmax(logits, 1) * weight);
    const Value dlogits = scatter_add_elements(spread, safe_labels(in[3], logits), pull, 1);
    Values results = {losses_of(logits, in[3]), matmul(dlogits, transpose_matrices(in[1])),
                      reshape(sum(dlogits, {0}), in[2].shape())};
    if (with_weights) results.push_back(matmul(transpose_matrices(in[0]), dlogits));
    if (in.size() > 5) results[3] = in[5] + select(equal(in[6], 0), 0, in[6] * results[3]);
    return results;
  });
}

}  // namespace taut
