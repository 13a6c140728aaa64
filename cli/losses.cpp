#include <fmt/format.h>

#include <algorithm>

#include "options.hpp"

namespace taut::cli {
namespace {

using Names = std::vector<std::string>;

/// The output that a loss reads unless `flag` names another: the only one, or else "logits".
std::string default_output(const Names& names, std::string_view flag) {
  if (names.size() == 1) return names.front();
  if (std::ranges::count(names, "logits") > 0) return "logits";
  throw UsageError(fmt::format(R"(the model has the outputs "{}"; choose one with {})",
                               fmt::join(names, R"(", ")"), flag));
}

std::string default_loss(const Names& outputs) {
  if (std::ranges::count(outputs, "loss") > 0) return "loss";
  throw UsageError(
      R"(the model has no output "loss", so --loss is needed, such as cross-entropy or mse)");
}

/// Unless they are named as log-probabilities, the scores get a log-softmax, which those would
/// survive.
CTC make_ctc(const LossFlags& flags, const Names& outputs) {
  const CTC usual;
  return {.log_probs = flags.log_probs ? *flags.log_probs
                       : flags.logits  ? *flags.logits
                                       : default_output(outputs, "--logits"),
          .targets = flags.targets.value_or(usual.targets),
          .input_lengths = flags.input_lengths.value_or(usual.input_lengths),
          .target_lengths = flags.target_lengths.value_or(usual.target_lengths),
          .blank = flags.blank.value_or(usual.blank),
          .reduction = flags.reduction == "sum" ? CTC::Reduction::sum : CTC::Reduction::mean,
          .zero_infinity = flags.zero_infinity,
          .from_logits = !flags.log_probs,
          .batch_major = flags.batch_major};
}

void refuse_ctc_flags(const LossFlags& flags, const std::string& choice) {
  refuse(flags.log_probs, "--log-probs", choice);
  refuse(flags.targets, "--targets", choice);
  refuse(flags.input_lengths, "--input-lengths", choice);
  refuse(flags.target_lengths, "--target-lengths", choice);
  refuse(flags.blank, "--blank", choice);
  refuse(flags.reduction, "--reduction", choice);
  refuse(flags.zero_infinity, "--zero-infinity", choice);
  refuse(flags.batch_major, "--batch-major", choice);
}

Loss loss_among(const LossFlags& flags, const Names& outputs) {
  std::string name = flags.name ? *flags.name : default_loss(outputs);
  const std::string choice = "--loss " + name;
  const bool is_softmax = name == "cross-entropy", is_binary = name == "binary-cross-entropy";
  const bool is_distance = name == "mse" || name == "l1";
  if (!is_softmax) {
    refuse(flags.labels, "--labels", choice);
    refuse(flags.ignore_index, "--ignore-index", choice);
    refuse(flags.class_axis, "--class-axis", choice);
    refuse(flags.shift, flags.shift == false ? "--no-shift" : "--shift", choice);
  }
  if (!is_softmax && !is_binary) {
    if (name != "ctc") refuse(flags.logits, "--logits", choice);
    refuse(!flags.class_weights.empty(), "--class-weights", choice);
    refuse(flags.label_smoothing, "--label-smoothing", choice);
  }
  if (!is_binary) refuse(flags.probabilities, "--probabilities", choice);
  if (!is_distance) refuse(flags.prediction, "--prediction", choice);
  if (!is_distance && !is_binary) refuse(flags.target, "--target", choice);

  if (name == "ctc") return make_ctc(flags, outputs);
  refuse_ctc_flags(flags, choice);

  const std::string target = flags.target.value_or(MeanSquaredError().target);
  if (is_distance) {
    const std::string output =
        flags.prediction ? *flags.prediction : default_output(outputs, "--prediction");
    return name == "mse" ? Loss(MeanSquaredError{output, target}) : Loss(L1{output, target});
  }
  if (!is_softmax && !is_binary) return name;
  const std::string logits = flags.logits ? *flags.logits : default_output(outputs, "--logits");
  const double smoothing = flags.label_smoothing.value_or(0);
  if (is_binary)
    return BinaryCrossEntropy{logits, target, flags.class_weights, smoothing, !flags.probabilities};
  const CrossEntropy usual;
  return CrossEntropy{logits,
                      flags.labels.value_or(usual.labels),
                      flags.ignore_index.value_or(usual.ignore_index),
                      flags.class_axis.value_or(usual.axis),
                      flags.class_weights,
                      smoothing,
                      flags.shift};
}

}  // namespace

Loss make_loss(const TrainingFlags& flags, const Model& model) {
  LossFlags loss = flags.loss;
  // A new head is the only output, and a classifier.
  if (flags.tuning.head) {
    loss.name = loss.name.value_or("cross-entropy");
    return loss_among(loss, {flags.tuning.head_output});
  }
  Names outputs;
  for (const TensorInfo& output : model.outputs()) outputs.push_back(output.name);
  return loss_among(loss, outputs);
}

}  // namespace taut::cli
