#include "train/objective.hpp"

#include <algorithm>
#include <cmath>

#include "ir/search.hpp"
#include "ops/constant.hpp"
#include "ops/ctc.hpp"
#include "ops/elementwise.hpp"
#include "ops/losses.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"
#include "train/probabilities.hpp"
#include "train/spellings.hpp"

namespace taut {
namespace {

bool depends_on_weights(Value x) {
  const auto is_weight = [](Value input) {
    return input.defined_by<Input>()->role == Role::weight;
  };
  return dependents_of(x.graph(), is_weight)[x.node().position];
}

/// Looks through what keeps a count from being 0: a constant that is added, or is chosen instead.
Value without_guard(Value x) {
  x = underlying(x);
  const bool is_select = applies(x, Function::select);
  if (!is_select && !applies(x, Function::max) && !applies(x, Function::add)) return x;
  for (const size_t side : {0, 1}) {
    const std::optional<double> guard = uniform_value(underlying(x.operand(is_select + side)));
    if (guard && *guard <= 1) return without_guard(x.operand(is_select + 1 - side));
  }
  return x;
}

/// Returns the count, if the loss is a constant times total / count and the count is a sum that no
/// weight affects, perhaps guarded against 0. ONNX's loss ops and a masked mean have this form.
Value count_behind(Value loss) {
  loss = underlying(loss);
  const bool is_quotient = applies(loss, Function::div);
  if (!is_quotient && !applies(loss, Function::mul)) return {};
  if (uniform_value(underlying(loss.operand(1)))) return count_behind(loss.operand(0));
  if (!is_quotient)
    return uniform_value(underlying(loss.operand(0))) ? count_behind(loss.operand(1)) : Value();

  const Value count = without_guard(loss.operand(1));
  const Reduce* sum = count.defined_by<Reduce>();
  const bool is_count = sum && sum->kind == Reduction::sum && !depends_on_weights(count);
  return is_count ? reshape(count, {}) : Value();
}

Objective objective(const std::string& name, Value loss, const TensorSource&) {
  require<InputError>(is_float(loss.dtype()) && loss.size() == 1,
                      "the loss \"{}\" must be one floating-point number, but is {}\n  hint: to "
                      "train on a model's predictions, use a cross-entropy or squared-error loss.",
                      name, loss.type());
  return {reshape(loss, {}), count_behind(loss)};
}

void require_smoothing(double smoothing) {
  require<InputError>(0 <= smoothing && smoothing <= 1,
                      "label_smoothing must be from 0 to 1, but is {}", smoothing);
}

Value class_weights(const std::vector<double>& weights, int64_t classes, Value logits) {
  require<InputError>(std::ssize(weights) == classes, "there are {} class weights for {} classes",
                      weights.size(), classes);
  for (const double weight : weights) {
    require<InputError>(std::isfinite(weight) && weight >= 0,
                        "a class weight must be 0 or more, but one is {}", weight);
  }
  return constant(logits.graph(), cast(Tensor({classes}, weights), logits.dtype()));
}

/// Moves each label one place back, and ignores the last place, so that the logits need no copy.
Value shifted(Value labels, const CrossEntropy& loss) {
  require<InputError>(labels.rank() >= 2 && labels.shape().back() > 0,
                      "shift needs labels that are sequences, but \"{}\" is {}", loss.labels,
                      labels.type());
  if (!is_integer(labels.dtype())) return labels;  // The loss refuses them, with its own message.
  const int axis = labels.rank() - 1;
  Shape end = labels.shape();
  end[axis] = 1;
  const Value next = slice_axis(cast(labels, DType::i64), axis, 1, labels.shape()[axis] - 1);
  const Value result =
      concat({next, broadcast_to(index_constant(labels.graph(), loss.ignore_index), end)}, axis);
  result.suggest_name(loss.labels);
  return result;
}

/// The floor keeps a loss and its gradient finite where a probability has rounded to 0.
Value floored_log(Value probabilities) { return log(maximum(widen(probabilities), 1e-30)); }

struct ClassScores {
  Value scores;
  /// Whether they are log-probabilities that need no log-softmax.
  bool are_normalized = false;
};

/// Returns what a loss over the classes along `axis` should read, if the model takes a softmax.
std::optional<ClassScores> behind_softmax(Value x, int axis, const std::string& name,
                                          std::string_view other_way) {
  const std::optional<Probabilities> found = find_probabilities(x);
  if (!found) return std::nullopt;
  if (found->are_proven && found->add_up_to_one && found->axis == axis) {
    if (!found->logits) return ClassScores{found->are_logarithms ? x : floored_log(x), true};
    // The sigmoids of -z and z are the softmax of their halves.
    return ClassScores{found->are_independent ? found->logits / 2 : found->logits};
  }
  // Logarithms of any kind will do as logits, but probabilities would be squashed a second time.
  if (found->are_logarithms) return std::nullopt;
  require<InputError>(
      !found->are_independent || found->add_up_to_one,
      "\"{}\" comes from a sigmoid, but the loss needs logits or a softmax\n  hint: "
      "name the tensor before the sigmoid, or use the binary cross-entropy.",
      name);
  require<InputError>(
      found->are_proven && found->add_up_to_one,
      "\"{}\" is made of probabilities, but the graph does not show that they still lie from 0 to "
      "1 "
      "and add up to 1 over the classes\n  hint: name another tensor, such as the logits or the "
      "softmax itself, or compute the loss in the model and name that.",
      name);
  fail<InputError>(
      "the loss takes axis {} of \"{}\" for the classes, but that tensor is {} and comes from a "
      "softmax {}\n  hint: {}name the tensor before the softmax.",
      axis, name, x.type(),
      found->axis ? fmt::format("along axis {}", *found->axis) : "over other elements",
      found->axis ? other_way : "");
}

Objective objective(const CrossEntropy& loss, Value logits, const TensorSource& tensors) {
  const int axis = loss.axis < 0 ? loss.axis + logits.rank() : loss.axis;
  require<InputError>(is_float(logits.dtype()) && 0 <= axis && axis < logits.rank(),
                      "the logits \"{}\" must be floating point and have an axis {} for the "
                      "classes, but are {}",
                      loss.logits, loss.axis, logits.type());
  require_smoothing(loss.label_smoothing);
  Shape shape = logits.shape();
  shape.erase(shape.begin() + axis);
  Value labels = tensors.existing_or_new(loss.labels, shape);
  if (loss.shift.value_or(false)) labels = shifted(labels, loss);
  const ClassScores classes =
      behind_softmax(logits, axis, loss.logits, "set axis or --class-axis, or ")
          .value_or(ClassScores{logits});
  logits = classes.scores;
  LabelOptions options = {axis, loss.ignore_index, {}, loss.label_smoothing};
  if (!loss.class_weights.empty()) {
    options.class_weights = class_weights(loss.class_weights, logits.shape()[axis], logits);
  }
  const LabelLosses each = classes.are_normalized ? negative_log_likelihood(logits, labels, options)
                                                  : cross_entropy(logits, labels, options);

  const Value is_right = equal(reshape(arg_max(logits, axis), shape), cast(labels, DType::i64));
  const auto count = [](Value flags) { return sum_to(cast(flags, DType::f32), {}); };
  return {each.mean(), sum_to(each.weights, {}), count(each.counts),
          count(logical_and(each.counts, is_right))};
}

Value target_for(Value output, const std::string& output_name, const std::string& name,
                 const TensorSource& tensors) {
  const Value target = tensors.existing_or_new(name, output.shape());
  // Broadcasting [n] against [n,1] would train quietly on nonsense.
  require<InputError>(is_float(output.dtype()) && target.shape() == output.shape(),
                      "the target \"{}\" must have the shape of the floating-point output \"{}\", "
                      "but they are {} and {}",
                      name, output_name, target.type(), output.type());
  return cast(target, output.dtype());
}

Objective mean_of(Value losses) {
  return {.loss = sum_to(losses, {}) / static_cast<double>(losses.size()), .terms = losses.size()};
}

Objective objective(const MeanSquaredError& loss, Value output, const TensorSource& tensors) {
  const Value error = output - target_for(output, loss.output, loss.target, tensors);
  return mean_of(error * error);
}

Objective objective(const L1& loss, Value output, const TensorSource& tensors) {
  return mean_of(abs(output - target_for(output, loss.output, loss.target, tensors)));
}

Objective objective(const BinaryCrossEntropy& loss, Value x, const TensorSource& tensors) {
  require_smoothing(loss.label_smoothing);
  bool are_logits = loss.from_logits;
  if (const auto found = find_probabilities(x); found && !found->are_logarithms) {
    require<InputError>(
        found->are_proven || !loss.from_logits,
        "\"{}\" is made of probabilities, but the graph does not show that it stays from 0 to 1\n  "
        "hint: if it does, set from_logits to false or give --probabilities. Otherwise name "
        "another tensor, or compute the "
        "loss in the model and name that.",
        loss.logits);
    are_logits = found->are_independent && found->logits;
    if (are_logits) x = found->logits;
  }
  if (!are_logits) x = widen(x);
  const Value target =
      (1 - loss.label_smoothing) * target_for(x, loss.logits, loss.target, tensors) +
      loss.label_smoothing / 2;
  Value positive = target;
  if (!loss.class_weights.empty()) {
    const int64_t classes = loss.class_weights.size() == 1 || x.rank() == 0 ? 1 : x.shape().back();
    positive = target * class_weights(loss.class_weights, classes, x);
  }
  if (!are_logits) return mean_of(-positive * floored_log(x) - (1 - target) * floored_log(1 - x));
  // -log(sigmoid(x)), with no overflow and with the right slope at 0.
  const Value is_negative = less(x, 0);
  const Value surprise = log1p(exp(select(is_negative, x, -x))) - select(is_negative, x, 0);
  return mean_of(positive * surprise + (1 - target) * (surprise + x));
}

Objective objective(const CTC& loss, Value scores, const TensorSource& tensors) {
  bool from_logits = loss.from_logits.value_or(true);
  const ctc::Frames frames =
      ctc::frames_of(scores.type(), nullptr, {loss.blank, from_logits, loss.batch_major});
  if (const auto classes =
          behind_softmax(scores, 2, loss.log_probs, "move the classes to the last axis, or ")) {
    scores = classes->scores;
    from_logits = !classes->are_normalized;
  }
  // Without a batch to show it, the targets are planned as long as they could usefully be.
  const Value targets = tensors.existing_or_new(loss.targets, {frames.batch, frames.time});
  const auto lengths = [&](const std::string& name) {
    return tensors.existing_or_new(name, {frames.batch});
  };
  CtcOperands operands = {loss.batch_major ? move_axis(scores, 0, 1) : scores, targets};
  operands.input_lengths =
      loss.input_lengths.empty()
          ? full(scores.graph(), {DType::i64, {frames.batch}}, static_cast<double>(frames.time))
          : lengths(loss.input_lengths);
  operands.target_lengths = loss.target_lengths.empty()
                                ? pick(sum(cast(less_equal(0, targets), DType::i64), {1}), 1, 0)
                                : lengths(loss.target_lengths);
  const CtcLoss op = {loss.blank, from_logits, loss.zero_infinity, false, loss.memory.value_or(-1)};
  return {.loss = ctc_loss(
              op, operands,
              loss.reduction == CTC::Reduction::sum ? ctc::Reduction::sum : ctc::Reduction::mean,
              tensors.is_training && !loss.zero_infinity)[0],
          .terms = frames.batch};
}

}  // namespace

Objective add_objective(const Loss& loss, const TensorSource& tensors) {
  const Value prediction = tensors.existing(prediction_name(loss));
  const OriginScope scope(prediction.graph(), "the loss");
  return std::visit([&](const auto& kind) { return objective(kind, prediction, tensors); }, loss);
}

std::string prediction_name(Loss loss) { return prediction_of(loss); }

std::set<std::string> wanted_tensors(const Loss& loss, const std::vector<std::string>& others) {
  std::set<std::string> names(others.begin(), others.end());
  names.insert(prediction_name(loss));
  for (const std::string& name : truth_names(loss)) names.insert(name);
  return names;
}

std::vector<std::string> truth_names(const Loss& loss) {
  const auto names = []<class Kind>(const Kind& kind) -> std::vector<std::string> {
    if constexpr (std::is_same_v<Kind, std::string>) {
      return {};
    } else if constexpr (std::is_same_v<Kind, CTC>) {
      std::vector<std::string> all = {kind.targets, kind.input_lengths, kind.target_lengths};
      std::erase(all, "");
      return all;
    } else if constexpr (requires { kind.labels; }) {
      return {kind.labels};
    } else {
      return {kind.target};
    }
  };
  return std::visit(names, loss);
}

bool has_real_target(const Loss& loss) {
  return std::visit(
      [](const auto& kind) {
        return requires { kind.target; };
      },
      loss);
}

}  // namespace taut
