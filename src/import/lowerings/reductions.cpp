// Reductions and losses.

#include <algorithm>

#include "import/lowerings/common.hpp"
#include "ops/cumulative.hpp"
#include "ops/indexing.hpp"
#include "ops/losses.hpp"
#include "ops/selection.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

/// Drops the reduced `axes` of y, unless the node keeps them.
Value apply_keepdims(const OnnxNode& node, Value y, const Ints& axes) {
  if (node.attribute("keepdims", true)) return y;
  Shape shape;
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) shape.push_back(y.shape()[axis]);
  }
  return reshape(y, shape);
}

template <Value (*formula)(Value, const Ints&), int64_t axes_are_an_input_since = 18>
Values reduction(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes =
      resolve_axes(node.find_list("axes", 1, axes_are_an_input_since).value_or(Ints{}), x.rank());
  const bool empty_means_none = node.attribute("noop_with_empty_axes", false);
  if (axes.empty() && !empty_means_none) axes = indices_up_to(x.rank());
  return {apply_keepdims(node, cast(formula(x, axes), x.dtype()), axes)};
}

Value largest(Value x, const Ints& axes) { return reduce(Reduction::max, x, axes); }
Value smallest(Value x, const Ints& axes) { return reduce(Reduction::min, x, axes); }
Value product(Value x, const Ints& axes) { return reduce(Reduction::product, x, axes); }
Value sum_square(Value x, const Ints& axes) { return sum(x * x, axes); }
Value l1_norm(Value x, const Ints& axes) { return p_norm(x, 1, axes); }
Value l2_norm(Value x, const Ints& axes) { return p_norm(as_real(x), 2, axes); }
Value log_sum(Value x, const Ints& axes) { return log(sum(as_real(x), axes)); }
Value log_sum_exp(Value x, const Ints& axes) {
  return reduce(Reduction::log_sum_exp, as_real(x), axes);
}

Values index_of_largest(const OnnxNode& node, Value x) {
  const int axis = node.axis(x, 0);
  const auto last = static_cast<double>(x.shape()[axis] - 1);
  const Value index = node.attribute("select_last_index", false)
                          ? last - arg_max(flip(x, axis), axis)
                          : arg_max(x, axis);
  return {apply_keepdims(node, index, {axis})};
}

Values lower_arg_max(const OnnxNode& node) { return index_of_largest(node, node.input(0)); }

Values lower_arg_min(const OnnxNode& node) {
  const Value x = node.input(0);
  // -x - 1 flips every bit, which reverses the order of any integer type without overflow.
  return index_of_largest(node, is_float(x.dtype()) ? -x : -x - 1);
}

template <Reduction kind>
Values cumulative(const OnnxNode& node) {
  Value x = node.input(0);
  const int axis = resolve_axis(node.integer(1), x.rank());
  const bool is_reversed = node.attribute("reverse", false);
  if (is_reversed) x = flip(x, axis);
  if (node.attribute("exclusive", false)) x = shifted(x, axis, kind == Reduction::sum ? 0 : 1);
  const Value y = emit(Cumulative{kind, axis}, x);
  return {is_reversed ? flip(y, axis) : y};
}

Values lower_log_cum_sum_exp(const OnnxNode& node) {
  const Value x = node.input(0);
  return {emit(Cumulative{Reduction::log_sum_exp, node.axis(x, 0)}, x)};
}

template <LabelLosses (*formula)(Value, Value, const LabelOptions&)>
Values label_loss(const OnnxNode& node) {
  LabelOptions options{.axis = 1, .class_weights = node.optional_input(2)};
  if (const auto* label = node.find_attribute<int64_t>("ignore_index")) {
    options.ignore_index = *label;
  }
  const Value scores = node.input(0, {.least_rank = 2});
  const LabelLosses each = formula(scores, node.input(1), options);
  const std::string_view how = node.choice("reduction", {"mean", "sum", "none"});
  return {how == "mean" ? each.mean() : how == "sum" ? each.total() : each.losses};
}

Values lower_cross_entropy(const OnnxNode& node) {
  Values results = label_loss<cross_entropy>(node);
  if (node.wants_output(1)) results.push_back(log_softmax(node.input(0), 1));
  return results;
}

/// The lower median, and its row-major index among the reduced axes.
Values lower_reduce_median(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = resolve_axes(node.attribute("axes", Ints{}), x.rank());
  if (axes.empty()) axes = indices_up_to(x.rank());
  std::ranges::sort(axes);
  Ints order = indices_up_to(x.rank());
  std::ranges::stable_partition(order, [&](int64_t i) { return !std::ranges::count(axes, i); });
  const Value lines = flatten(transpose(x, order), x.rank() - static_cast<int>(axes.size()));
  require(lines.shape()[1] > 0, "{} has no elements to take a median of", x.type());
  const int64_t middle = (lines.shape()[1] - 1) / 2;
  const Value index = slice_axis(emit(TopIndices{1, middle + 1, false}, lines), 1, middle, 1);

  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  return {apply_keepdims(node, reshape(gather_elements(lines, index, 1), shape), axes),
          apply_keepdims(node, reshape(cast(index, DType::i32), shape), axes)};
}

std::string_view loss_reduction(const OnnxNode& node) {
  return node.choice("reduction", {"Mean", "Sum", "None"});
}

Values reduce_losses(const OnnxNode& node, Value losses) {
  const std::string_view how = loss_reduction(node);
  if (how != "None") losses = sum_to(losses, {}) / (how == "Mean" ? real(losses.size()) : 1);
  return {cast(losses, node.input(0).dtype())};
}

Values lower_identity_loss(const OnnxNode& node) { return reduce_losses(node, node.input(0)); }

Values lower_l1_loss(const OnnxNode& node) {
  require_float(node.input(0).type());
  return reduce_losses(node, node.attribute<float>("lambda") * abs(node.input(0)));
}

/// If the probabilities come from a softmax, the loss reads its logits, which cannot underflow.
LabelLosses loss_of_probabilities(Value probabilities, Value labels, const LabelOptions& options) {
  const Value source =
      probabilities.defined_by<Reshape>() ? probabilities.operand(0) : probabilities;
  const Softmax* op = source.defined_by<Softmax>();
  if (op && op->guard == Softmax::Guard::none && op->axis == source.rank() - 1 &&
      source.shape().back() == probabilities.shape().back()) {
    return cross_entropy(widen(reshape(source.operand(0), probabilities.shape())), labels, options);
  }
  LabelLosses each = negative_log_likelihood(widen(probabilities), labels, options);
  each.losses = select(each.counts, -log(maximum(-each.losses, 1e-30)), 0);
  return each;
}

/// The classes are on the last axis.
Values lower_nll(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 1}), labels = node.input(1);
  LabelOptions options{.axis = x.rank() - 1};
  if (const auto* label = node.find_attribute<int64_t>("ignoreIndex"))
    options.ignore_index = *label;
  const LabelLosses each = node.attribute("inputIsLogProbability", false)
                               ? negative_log_likelihood(widen(x), labels, options)
                               : loss_of_probabilities(x, labels, options);
  if (loss_reduction(node) == "Mean") return {cast(each.mean(), x.dtype())};
  return reduce_losses(node, each.losses);
}

constexpr Lowering rows[] = {
    {.op = "ArgMax", .since_opset = 1, .lower = lower_arg_max, .learnable_inputs = 0},
    {.op = "ArgMin", .since_opset = 1, .lower = lower_arg_min, .learnable_inputs = 0},
    {.op = "CumProd", .since_opset = 26, .lower = cumulative<Reduction::product>},
    {.op = "CumSum", .since_opset = 11, .lower = cumulative<Reduction::sum>},
    {.op = "LogCumSumExp", .since_opset = 29, .lower = lower_log_cum_sum_exp},
    {.op = "NegativeLogLikelihoodLoss",
     .since_opset = 12,
     .lower = label_loss<negative_log_likelihood>,
     .learnable_inputs = 1,
     .in_f32 = true},
    {.op = "ReduceL1", .since_opset = 1, .lower = reduction<l1_norm>, .in_f32 = true},
    {.op = "ReduceL2", .since_opset = 1, .lower = reduction<l2_norm>, .in_f32 = true},
    {.op = "ReduceLogSum", .since_opset = 1, .lower = reduction<log_sum>, .in_f32 = true},
    {.op = "ReduceLogSumExp", .since_opset = 1, .lower = reduction<log_sum_exp>, .in_f32 = true},
    {.op = "ReduceMax", .since_opset = 1, .lower = reduction<largest>, .in_f32 = true},
    {.op = "ReduceMean", .since_opset = 1, .lower = reduction<mean>, .in_f32 = true},
    {.op = "ReduceMin", .since_opset = 1, .lower = reduction<smallest>, .in_f32 = true},
    {.op = "ReduceProd", .since_opset = 1, .lower = reduction<product>, .in_f32 = true},
    {.op = "ReduceSum", .since_opset = 1, .lower = reduction<sum, 13>},
    {.op = "ReduceSumSquare", .since_opset = 1, .lower = reduction<sum_square>, .in_f32 = true},
    {.op = "SoftmaxCrossEntropyLoss",
     .since_opset = 12,
     .lower = lower_cross_entropy,
     .learnable_inputs = 1,
     .in_f32 = true},
    {.op = "ai.graphcore.IdentityLoss",
     .since_opset = 0,
     .lower = lower_identity_loss,
     .in_f32 = true},
    {.op = "ai.graphcore.L1", .since_opset = 0, .lower = lower_l1_loss, .in_f32 = true},
    {.op = "ai.graphcore.Nll", .since_opset = 0, .lower = lower_nll},
    {.op = "ai.graphcore.ReduceMedian", .since_opset = 0, .lower = lower_reduce_median},
};

}  // namespace

constinit const Lowerings reduction_ops = rows;

}  // namespace taut
