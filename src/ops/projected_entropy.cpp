#include "ops/projected_entropy.hpp"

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

Value losses_of(Value logits, Value labels) {
  const Value score = gather_elements(logits, unsqueeze(labels, 1), 1);
  return reshape(reduce(Reduction::log_sum_exp, logits, {1}) - score, labels.shape());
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
  Values operands = op.inputs();
  operands.push_back(op.output_gradient());
  const Values results = emit_all(ProjectedEntropyGradient{op.needs(1)}, operands);
  return {results[1], op.needs(1) ? results[3] : Value(), results[2]};
}

void ProjectedEntropy::evaluate(const Evaluation& op) const {
  evaluate_as(op, [](const Values& in) { return Values{losses_of(logits_of(in), in[3])}; });
}

Types ProjectedEntropyGradient::infer(const Types& operands) const {
  require(operands.size() == 5 || (with_weights && operands.size() == 7),
          "{} has the wrong number of operands", name);
  const TensorType &x = operands[0], &w = operands[1], &bias = operands[2], &dlosses = operands[4];
  require_type(dlosses, ProjectedEntropy().infer(x, w, bias, operands[3]), "the losses' gradient");
  if (operands.size() > 5) {
    require_type(operands[5], w, "the total");
    require_type(operands[6], {w.dtype, {}}, "the factor");
  }
  return with_weights ? Types{dlosses, x, bias, w} : Types{dlosses, x, bias};
}

void ProjectedEntropyGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    const Value logits = logits_of(in), weight = unsqueeze(in[4], 1);
    const Value spread = select(equal(weight, 0), 0, softmax(logits, 1) * weight);
    const Value dlogits = scatter_add_elements(spread, unsqueeze(in[3], 1), -weight, 1);
    Values results = {losses_of(logits, in[3]), matmul(dlogits, transpose_matrices(in[1])),
                      reshape(sum(dlogits, {0}), in[2].shape())};
    if (with_weights) results.push_back(matmul(transpose_matrices(in[0]), dlogits));
    if (in.size() > 5) results[3] = in[5] + select(equal(in[6], 0), 0, in[6] * results[3]);
    return results;
  });
}

}  // namespace taut
