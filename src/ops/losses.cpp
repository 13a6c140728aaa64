#include "ops/losses.hpp"

#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// The loss at each label is `baseline` minus the label's score.
LabelLosses below(Term baseline, Value scores, Value labels, const LabelOptions& options) {
  require_float(scores.type());
  require_axis(scores.type(), options.axis);
  const std::string name = user_name(labels);
  const int64_t classes = scores.shape()[options.axis];
  const Shape column = with_size(scores.shape(), options.axis, 1);
  const Shape shape = without_axis(scores.shape(), options.axis);
  require<InputError>(is_integer(labels.dtype()) && labels.shape() == shape,
                      "the labels \"{}\" must be integers of shape {}, one for each row of {} "
                      "scores in {}, but are {}",
                      name, to_string(shape), classes, scores.type(), labels.type());

  Graph& graph = scores.graph();
  labels = cast(labels, DType::i64);
  const Value ignored = options.ignore_index
                            ? equal(labels, index_constant(graph, *options.ignore_index))
                            : full(graph, {DType::boolean, shape}, 0);
  const Value indices = check_labels(select(ignored, 0, labels), classes, name);

  Value weights = full(graph, {scores.dtype(), shape}, 1);
  if (options.class_weights) {
    require_type(options.class_weights.type(), {scores.dtype(), {classes}}, "the class weights");
    weights = gather(options.class_weights, indices, 0);
  }
  const Value score = gather_elements(scores, reshape(indices, column), options.axis);
  Value losses = weights * reshape(baseline - score, shape);
  if (options.smoothing != 0) {
    Value mean_score = mean(scores, {options.axis}),
          mean_weight = full(graph, {scores.dtype(), {}}, 1);
    if (options.class_weights) {
      Shape row(scores.rank() - options.axis, 1);
      row[0] = classes;
      mean_score = mean(scores * reshape(options.class_weights, row), {options.axis});
      mean_weight = mean(options.class_weights, {0});
    }
    losses = (1 - options.smoothing) * losses +
             options.smoothing * reshape(baseline * mean_weight - mean_score, shape);
  }
  // Selected rather than multiplied by 0, since an ignored row may hold infinities.
  return {select(ignored, 0, losses), select(ignored, 0, weights), logical_not(ignored)};
}

}  // namespace

Value mean_or_zero(Value total, Value weight) {
  return total / select(equal(weight, 0), 1, weight);
}

Value LabelLosses::total() const { return sum_to(losses, {}); }

Value LabelLosses::mean() const { return mean_or_zero(total(), sum_to(weights, {})); }

LabelLosses negative_log_likelihood(Value log_probabilities, Value labels,
                                    const LabelOptions& options) {
  return below(0, log_probabilities, labels, options);
}

// The log-probabilities are never made, and the gradient can overwrite the logits.
LabelLosses cross_entropy(Value logits, Value labels, const LabelOptions& options) {
  return below(reduce(Reduction::log_sum_exp, logits, {options.axis}), logits, labels, options);
}

}  // namespace taut
