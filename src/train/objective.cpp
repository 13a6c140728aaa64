#include "train/objective.hpp"

#include "ops/elementwise.hpp"
#include "ops/losses.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

Objective objective(const std::string& name, Value loss, const TensorSource&) {
  require<InputError>(is_float(loss.dtype()) && loss.size() == 1,
                      "the loss \"{}\" must be one floating-point number, but is {}\n  hint: to "
                      "train on a model's predictions, use a cross-entropy or squared-error loss.",
                      name, loss.type());
  return {reshape(loss, {})};
}

Objective objective(const CrossEntropy& loss, Value logits, const TensorSource& tensors) {
  const int axis = loss.axis < 0 ? loss.axis + logits.rank() : loss.axis;
  require<InputError>(is_float(logits.dtype()) && 0 <= axis && axis < logits.rank(),
                      "the logits \"{}\" must be floating point and have an axis {} for the "
                      "classes, but are {}",
                      loss.logits, loss.axis, logits.type());
  Shape shape = logits.shape();
  shape.erase(shape.begin() + axis);
  const Value labels = tensors.existing_or_new(loss.labels, shape);
  const LabelLosses each = cross_entropy(logits, labels, {axis, loss.ignore_index});

  const Value guesses = reshape(arg_max(logits, axis), shape);
  const Value right = select(equal(guesses, cast(labels, DType::i64)), each.weights, 0);
  return {each.mean(), sum_to(each.weights, {}), LabelLosses{right, each.weights}.mean()};
}

Objective objective(const MeanSquaredError& loss, Value output, const TensorSource& tensors) {
  const Value target = tensors.existing_or_new(loss.target, output.shape());
  // Broadcasting [n] against [n,1] would train quietly on nonsense.
  require<InputError>(is_float(output.dtype()) && target.shape() == output.shape(),
                      "the target \"{}\" must have the shape of the floating-point output \"{}\", "
                      "but they are {} and {}",
                      loss.target, loss.output, target.type(), output.type());
  const Value error = output - cast(target, output.dtype());
  return {sum_to(error * error, {}) / static_cast<double>(error.size())};
}

}  // namespace

Objective add_objective(const Loss& loss, const TensorSource& tensors) {
  const Value prediction = tensors.existing(prediction_name(loss));
  const OriginScope scope(prediction.graph(), "the loss");
  return std::visit([&](const auto& kind) { return objective(kind, prediction, tensors); }, loss);
}

const std::string& prediction_name(const Loss& loss) {
  if (const auto* entropy = std::get_if<CrossEntropy>(&loss)) return entropy->logits;
  if (const auto* squared = std::get_if<MeanSquaredError>(&loss)) return squared->output;
  return std::get<std::string>(loss);
}

std::optional<std::string> truth_name(const Loss& loss) {
  if (const auto* entropy = std::get_if<CrossEntropy>(&loss)) return entropy->labels;
  if (const auto* squared = std::get_if<MeanSquaredError>(&loss)) return squared->target;
  return std::nullopt;
}

}  // namespace taut
