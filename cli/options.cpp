#include "options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "taut/error.hpp"

namespace taut::cli {
namespace {

/// A flag that would do nothing is more likely a mistake than a wish.
template <class T>
void refuse(const std::optional<T>& value, std::string_view flag, std::string_view choice) {
  if (value) throw UsageError(fmt::format("{} does not apply to {}", flag, choice));
}

/// The output that a loss reads unless `flag` names another: the only one, or else "logits".
std::string default_output(const Model& model, std::string_view flag) {
  std::vector<std::string> names;
  for (const TensorInfo& output : model.outputs()) names.push_back(output.name);
  if (names.size() == 1) return names.front();
  if (std::ranges::count(names, "logits") > 0) return "logits";
  throw UsageError(fmt::format(R"(the model has the outputs "{}"; choose one with {})",
                               fmt::join(names, R"(", ")"), flag));
}

std::string default_loss(const Model& model) {
  if (std::ranges::count(model.outputs(), "loss", &TensorInfo::name) > 0) return "loss";
  throw UsageError(
      R"(the model has no output "loss", so --loss is needed: cross-entropy, mse or a tensor)");
}

Loss make_loss(const LossFlags& flags, const Model& model) {
  std::string name = flags.name ? *flags.name : default_loss(model);
  const std::string choice = "--loss " + name;
  if (name != "cross-entropy") {
    refuse(flags.logits, "--logits", choice);
    refuse(flags.labels, "--labels", choice);
    refuse(flags.ignore_index, "--ignore-index", choice);
    refuse(flags.class_axis, "--class-axis", choice);
  }
  if (name != "mse") {
    refuse(flags.prediction, "--prediction", choice);
    refuse(flags.target, "--target", choice);
  }

  if (name == "cross-entropy") {
    CrossEntropy loss{flags.logits ? *flags.logits : default_output(model, "--logits")};
    loss.labels = flags.labels.value_or(loss.labels);
    loss.ignore_index = flags.ignore_index.value_or(loss.ignore_index);
    loss.axis = flags.class_axis.value_or(loss.axis);
    return loss;
  }
  if (name == "mse") {
    MeanSquaredError loss{flags.prediction ? *flags.prediction
                                           : default_output(model, "--prediction")};
    loss.target = flags.target.value_or(loss.target);
    return loss;
  }
  return name;
}

SGD make_sgd(const OptimizerFlags& flags) {
  refuse(flags.betas, "--betas", "--optimizer sgd");
  refuse(flags.eps, "--eps", "--optimizer sgd");

  const SGD defaults;
  return {.lr = flags.lr.value_or(defaults.lr),
          .momentum = flags.momentum.value_or(defaults.momentum),
          .dampening = flags.dampening.value_or(defaults.dampening),
          .weight_decay = flags.weight_decay.value_or(defaults.weight_decay),
          .nesterov = flags.nesterov.value_or(defaults.nesterov)};
}

template <class Variant>
Variant make_adam(const OptimizerFlags& flags) {
  const std::string choice = "--optimizer " + flags.name;
  refuse(flags.momentum, "--momentum", choice);
  refuse(flags.dampening, "--dampening", choice);
  refuse(flags.nesterov, "--nesterov", choice);

  const Variant defaults;
  return {.lr = flags.lr.value_or(defaults.lr),
          .betas = flags.betas.value_or(defaults.betas),
          .eps = flags.eps.value_or(defaults.eps),
          .weight_decay = flags.weight_decay.value_or(defaults.weight_decay)};
}

Optimizer make_optimizer(const OptimizerFlags& flags) {
  if (flags.name == "sgd") return make_sgd(flags);
  if (flags.name == "adam") return make_adam<Adam>(flags);
  return make_adam<AdamW>(flags);
}

Mode make_mode(const std::optional<std::string>& flag) {
  if (!flag) return Mode::as_exported;
  return *flag == "train" ? Mode::train : Mode::eval;
}

std::optional<int64_t> make_budget(const std::optional<std::string>& flag) {
  if (!flag) return std::nullopt;
  try {
    return parse_bytes(*flag);
  } catch (const Error& error) {
    throw UsageError(fmt::format("--memory: {}", error.what()));
  }
}

}  // namespace

PredictorOptions predictor_options(const JobFlags& job) {
  return {.fetch = job.fetch,
          .memory = make_budget(job.memory),
          .threads = job.threads,
          .max_trips = job.max_trips,
          .experimental = job.experimental};
}

TrainerOptions trainer_options(const JobFlags& job, const TrainingFlags& flags,
                               const Model& model) {
  return {.loss = make_loss(flags.loss, model),
          .optimizer = make_optimizer(flags.optimizer),
          .fetch = job.fetch,
          .train = flags.train,
          .freeze = flags.freeze,
          .mode = make_mode(flags.mode),
          .memory = make_budget(job.memory),
          .threads = job.threads,
          .max_trips = job.max_trips,
          .experimental = job.experimental};
}

}  // namespace taut::cli
