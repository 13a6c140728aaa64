// The flags that a checkpoint's loss stands for.

#include <array>

#include "options.hpp"

namespace taut::cli {
namespace {

template <class T, class Value>
void fill(std::optional<T>& flag, const Value& saved) {
  if (!flag) flag = saved;
}

template <class Entropy>
void fill_entropy(LossFlags& flags, const Entropy& saved) {
  fill(flags.logits, saved.logits);
  fill(flags.label_smoothing, saved.label_smoothing);
  if (flags.class_weights.empty()) flags.class_weights = saved.class_weights;
}

void fill_flags(LossFlags& /*flags*/, const std::string& /*saved*/) {}

void fill_flags(LossFlags& flags, const CrossEntropy& saved) {
  fill_entropy(flags, saved);
  fill(flags.labels, saved.labels);
  fill(flags.ignore_index, saved.ignore_index);
  fill(flags.class_axis, saved.axis);
  fill(flags.shift, saved.shift);
}

void fill_flags(LossFlags& flags, const BinaryCrossEntropy& saved) {
  fill_entropy(flags, saved);
  fill(flags.target, saved.target);
  flags.probabilities |= !saved.from_logits;
}

template <class Distance>
void fill_flags(LossFlags& flags, const Distance& saved) {
  fill(flags.prediction, saved.output);
  fill(flags.target, saved.target);
}

void fill_flags(LossFlags& flags, const CTC& saved) {
  if (!flags.logits && !flags.log_probs)
    (saved.from_logits == false ? flags.log_probs : flags.logits) = saved.log_probs;
  fill(flags.targets, saved.targets);
  fill(flags.input_lengths, saved.input_lengths);
  fill(flags.target_lengths, saved.target_lengths);
  fill(flags.blank, saved.blank);
  fill(flags.reduction, saved.reduction == CTC::Reduction::sum ? "sum" : "mean");
  flags.zero_infinity |= saved.zero_infinity;
  flags.batch_major |= saved.batch_major;
}

}  // namespace

LossFlags with_saved_loss(LossFlags flags, const Loss& saved) {
  constexpr std::array names = {"cross-entropy", "mse", "l1", "binary-cross-entropy", "ctc"};
  const auto* tensor = std::get_if<std::string>(&saved);
  // Any model that is no checkpoint has this one, and the flags' own default is a better guess.
  if (tensor && *tensor == "loss") return flags;
  const std::string name = tensor ? *tensor : names.at(saved.index() - 1);
  fill(flags.name, name);
  if (flags.name == name) std::visit([&](const auto& loss) { fill_flags(flags, loss); }, saved);
  return flags;
}

}  // namespace taut::cli
