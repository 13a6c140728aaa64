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

Value weighted_sum_of(Value logits, Value class_weights) {
  return over_classes(Reduction::sum, logits * class_weights);
}

Gradients gradients_for(const Backward& op, Value dlosses) {
  Values operands = op.inputs();
  operands.insert(operands.begin() + 4, dlosses);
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

Types ProjectedSummary::infer(const Types& operands) const {
  require(operands.size() == 4 || operands.size() == 5, "{} has the wrong number of operands",
          name);
  const TensorType row =
      ProjectedEntropy().infer(operands[0], operands[1], operands[2], operands[3]);
  if (operands.size() == 4) return {row, row, row, operands[3]};
  require_type(operands[4], operands[2], "the class weights");
  return {row, row, row, operands[3], row};
}

Gradients ProjectedSummary::gradient(const Backward& op) const {
  const auto seed = [&](size_t result) {
    return op.output_gradient(result) ? op.output_gradient(result) : full_like(op.output(), 0);
  };
  if (op.inputs().size() == 4) return gradients_for(op, stack({seed(0), -seed(1)}));
  Gradients gradients = gradients_for(op, stack({seed(0), -seed(1), seed(4)}));
  if (!op.needs(4)) return gradients;
  // The rows are added up before they are projected, so the logits are not needed.
  const Value dsums = unsqueeze(seed(4), 0), bias = op.input(2);
  const Value projected = reshape(matmul(matmul(dsums, op.input(0)), op.input(1)), bias.shape());
  gradients.resize(4);
  gradients.push_back(projected + sum_to(dsums, {}) * bias);
  return gradients;
}

void ProjectedSummary::evaluate(const Evaluation& op) const {
  evaluate_as(op, [](const Values& in) {
    const Value logits = logits_of(in);
    Values results = {over_classes(Reduction::log_sum_exp, logits), score_of(logits, in[3]),
                      over_classes(Reduction::max, logits), pick(arg_max(logits, 1), 1, 0)};
    if (in.size() > 4) results.push_back(weighted_sum_of(logits, in[4]));
    return results;
  });
}

Types ProjectedEntropyGradient::infer(const Types& operands) const {
  require(operands.size() >= 5 && operands.size() <= (with_weights ? 8 : 6),
          "{} has the wrong number of operands", name);
  const TensorType &x = operands[0], &w = operands[1], &bias = operands[2], &dlosses = operands[4];
  const bool has_class_weights = operands.size() % 2 == 0;
  TensorType losses = ProjectedEntropy().infer(x, w, bias, operands[3]);
  if (has_class_weights || dlosses.rank() == 2)
    losses.shape = with_axis(losses.shape, 0, has_class_weights ? 3 : 2);
  require_type(dlosses, losses, "the losses' gradient");
  if (has_class_weights) require_type(operands[5], bias, "the class weights");
  if (operands.size() > 6) {
    require_type(operands[operands.size() - 2], w, "the total");
    require_type(operands.back(), {w.dtype, {}}, "the factor");
  }
  return with_weights ? Types{losses, x, bias, w} : Types{losses, x, bias};
}

void ProjectedEntropyGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    const bool is_summary = in[4].rank() == 2;
    const auto seed = [&](int row) {
      return unsqueeze(is_summary ? pick(in[4], 0, row) : in[4], 1);
    };
    const Value logits = logits_of(in), pull = select(is_class(in[3], logits), -seed(1), 0);
    const Value spread = select(equal(seed(0), 0), 0, softmax(logits, 1) * seed(0));
    Value dlogits = scatter_add_elements(spread, safe_labels(in[3], logits), pull, 1);
    Values terms = {over_classes(Reduction::log_sum_exp, logits), -score_of(logits, in[3])};
    if (in.size() % 2 == 0) {
      terms.push_back(weighted_sum_of(logits, in[5]));
      dlogits = dlogits + seed(2) * in[5];
    }
    Values results = {is_summary ? stack(terms) : losses_of(logits, in[3]),
                      matmul(dlogits, transpose_matrices(in[1])),
                      reshape(sum(dlogits, {0}), in[2].shape())};
    if (with_weights) results.push_back(matmul(transpose_matrices(in[0]), dlogits));
    if (in.size() > 6)
      results[3] = in[in.size() - 2] + select(equal(in.back(), 0), 0, in.back() * results[3]);
    return results;
  });
}

}  // namespace taut
