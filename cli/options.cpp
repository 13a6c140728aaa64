// The tables give the regular flags. This file has the rules that the command adds to them.

#include "options.hpp"

#include <fmt/format.h>

#include "option_flags.hpp"
#include "taut/world.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

/// A flag that would do nothing is more likely a mistake than a wish.
void require(bool condition, const std::string& complaint) {
  if (!condition) throw UsageError(complaint);
}

void set_flags(const GivenFlags& given, auto& options) {
  const std::string complaint = apply_flags(given, options);
  require(complaint.empty(), complaint);
}

void read_config(const std::string& json, auto& options) try {
  if (!json.empty()) read_options(json, options);
} catch (const InputError& error) {
  throw UsageError(error.what());
}

/// The config's settings belong to the loss, optimizer and loss scale that the flags choose.
void read_trainer_config(const JobFlags& job, TrainerOptions& options) {
  GivenFlags choices = job.given;
  std::erase_if(choices, [](const auto& flag) {
    return flag.first != "loss" && flag.first != "optimizer" && flag.first != "loss-scale";
  });
  apply_flags(choices, options);
  read_config(job.config.options, options);
}

TrainerOptions without_recipe(const JobFlags& job) {
  TrainerOptions asked = {.resume = !job.weights_only};
  read_trainer_config(job, asked);
  apply_flags(job.given, asked);
  return asked;
}

/// Returns the options that the flags then change: a checkpoint's recipe, and the config file's.
TrainerOptions starting_options(const JobFlags& job, const Model& model) {
  TrainerOptions options =
      without_recipe(job).resume ? resumed_options(model) : TrainerOptions{.resume = false};
  read_trainer_config(job, options);
  return options;
}

/// Returns the output that a loss reads by default: the only one, or else "logits".
std::string default_output(const Model& model) {
  std::vector<std::string> names;
  for (const TensorInfo& output : model.outputs()) names.push_back(output.name);
  if (names.size() == 1) return names.front();
  require(std::ranges::count(names, "logits") > 0,
          fmt::format(R"(the model has the outputs "{}"; choose one with --logits or --prediction)",
                      fmt::join(names, R"(", ")")));
  return "logits";
}

/// A new head is a classifier. Otherwise the model must compute the loss itself.
Loss default_loss(bool has_head, const Model& model) {
  if (has_head) return CrossEntropy();
  require(std::ranges::count(model.outputs(), "loss", &TensorInfo::name) > 0,
          R"(the model has no output "loss", so --loss is needed, such as cross-entropy or mse)");
  return "loss";
}

void finish_loss(const JobFlags& job, const Model& model, TrainerOptions& options) {
  auto* binary = std::get_if<BinaryCrossEntropy>(&options.loss);
  auto* ctc = std::get_if<CTC>(&options.loss);
  require(binary || !job.probabilities, "--probabilities does not apply to this --loss");
  require(ctc || !job.log_probs, "--log-probs does not apply to this --loss");
  if (job.probabilities) binary->from_logits = false;
  if (job.log_probs) ctc->log_probs = *job.log_probs;
  if (ctc && (job.log_probs || job.given.contains("logits"))) ctc->from_logits = !job.log_probs;
  if (std::string& name = prediction_of(options.loss); name.empty() && options.loss.index() > 0)
    name = options.head ? options.head->output : default_output(model);
}

void finish_schedule(const GivenFlags& given, LRSchedule& schedule) {
  using enum LRSchedule::Decay;
  const LRSchedule::Decay decay = schedule.decay;
  for (const auto& [flag, applies] : {
           std::pair("final-factor", decay == linear || decay == cosine),
           std::pair("step-size", decay == step),
           std::pair("gamma", decay == step),
           std::pair("total-steps", decay != constant || schedule.warmup_steps > 0),
       }) {
    require(applies || !given.contains(flag),
            fmt::format("--{} does not apply to --lr-schedule {}", flag,
                        table::choices(decay).at(static_cast<size_t>(decay))));
  }
  require(decay != step || schedule.step_size > 0, "--lr-schedule step needs a --step-size");
  // This is how the command takes back a checkpoint's total.
  if (schedule.total_steps == 0) schedule.total_steps.reset();
}

}  // namespace

PredictorOptions predictor_options(const JobFlags& job) {
  PredictorOptions options;
  read_config(job.config.options, options);
  set_flags(job.given, options);
  return options;
}

TrainerOptions asked_options(const JobFlags& job, const Model& model) {
  TrainerOptions options = starting_options(job, model);
  apply_flags(job.given, options);
  return options;
}

bool names_a_rate(const JobFlags& job) {
  return job.given.contains("lr") || job.config.options.find("\"lr\"") != std::string::npos;
}

TrainerOptions trainer_options(const JobFlags& job, const Model& model,
                               const std::optional<Samples>& samples) {
  const GivenFlags& given = job.given;
  const TrainerOptions asked = without_recipe(job);
  TrainerOptions options = starting_options(job, model);
  if (samples) {
    options.loss = samples->loss;
    options.head = samples->head;
  } else if (!given.contains("loss") && options.loss == Loss("loss")) {
    options.loss = default_loss(asked.head.has_value(), model);
  }
  if (given.contains("clip-norm") || given.contains("clip-group"))
    read_options(R"({"clip_norm": null})", options);  // This ends clipping of either kind.
  // The automatic scale's flags need no --loss-scale where that is the default.
  if ((given.contains("precision") ? asked : options).precision == Precision::f16)
    options.loss_scale = options.loss_scale.value_or(AutomaticLossScale());
  set_flags(given, options);

  require(!options.head || options.head->classes > 0, "--head requires --classes of at least 1");
  finish_loss(job, model, options);
  finish_schedule(given, options.lr_schedule);
  options.distributed |= world().size > 1;
  return options;
}

FitOptions named_files(const JobFlags& job) {
  FitOptions options = {.early_stopping = EarlyStopping()};
  read_config(job.config.fit_options, options);
  options.early_stopping = options.early_stopping.value_or(EarlyStopping());
  apply_flags(job.given, options);
  return options;
}

FitOptions fit_options(const JobFlags& job, const Trainer& trainer) {
  FitOptions options = trainer.fit_options();
  if (job.given.contains("epochs") || !trainer.has_unfinished_fit())
    options.epochs_are_total = true;
  read_config(job.config.fit_options, options);
  set_flags(job.given, options);
  if (const auto rule = options.early_stopping; rule && rule->patience <= 0) {
    require(rule->patience == 0, "--patience: needs a whole number of at least 0");
    require(!rule->best && !job.given.contains("min-delta"),
            "--best and --min-delta require a --patience above 0");
    options.early_stopping.reset();
  }
  return options;
}

std::map<std::string, Keep> keep_rules(const std::vector<std::string>& arguments) {
  using enum Keep::Kind;
  std::map<std::string, Keep> rules;
  for (const std::string& argument : arguments) {
    const auto [name, how] = cut_at_last(argument, '=');
    const std::optional<int64_t> period = parse_number<int64_t>(how);
    require(how == "all" || how == "final" || how == "sum" || period > 0,
            fmt::format(R"(--keep takes NAME=all, final, sum or a period, not "{}")", argument));
    rules[name] = {period         ? every
                   : how == "all" ? all
                   : how == "sum" ? sum
                                  : final,
                   period.value_or(1)};
  }
  return rules;
}

}  // namespace taut::cli
