#include "options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "taut/error.hpp"
#include "taut/world.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

experimental::CompilerOptions compiler_options(const JobFlags& job) {
  using enum experimental::SerializeMode;
  const std::map<std::string, experimental::SerializeMode> modes = {
      {"input-channels", input_channels},
      {"reducing-dim", reducing_dim},
      {"output-channels", output_channels}};
  experimental::CompilerOptions options = job.experimental;
  for (const std::string& argument : job.serialize) {
    const auto [weight, how] = cut_at_last(argument, '=');
    const auto [mode, factor] =
        cut_at_last(how.find(',') == std::string::npos ? "output-channels," + how : how, ',');
    const std::optional<int64_t> count = parse_number<int64_t>(factor);
    if (!modes.contains(mode) || count < 1) {
      throw UsageError(fmt::format(
          "--serialize takes WEIGHT=[MODE,]FACTOR, with the mode output-channels, reducing-dim or "
          "input-channels, not \"{}\"",
          argument));
    }
    options.serialize[weight] = {modes.at(mode), *count};
  }
  return options;
}

void set_tuning(const TuningFlags& flags, TrainerOptions& options) {
  using enum LinearHead::Pooling;
  using enum LoRA::Storage;
  if (flags.head) {
    options.head = {*flags.head, flags.classes,
                    flags.pooling == "mean"    ? mean
                    : flags.pooling == "first" ? first
                                               : none,
                    flags.mask, flags.head_output};
  }
  if (flags.lora_rank) {
    options.lora = {*flags.lora_rank, flags.lora_alpha, flags.lora_targets,
                    flags.frozen == "bf16"   ? bf16
                    : flags.frozen == "int8" ? int8
                                             : f32};
  }
}

Optimizer make_optimizer(const OptimizerFlags& flags, const Optimizer& saved) {
  const std::string kind = flags.name.value_or(std::string(name_of(saved)));
  for (const auto& [name, value] : flags.values) {
    try {
      taut::make_optimizer(kind, {{name, value}});
    } catch (const InputError&) {
      std::string flag = name.starts_with("beta") ? "--betas" : "--" + name;
      std::ranges::replace(flag, '_', '-');
      refuse(true, flag, "--optimizer " + kind);
    }
  }
  Hyperparameters values = flags.values;
  if (kind == name_of(saved)) values.merge(hyperparameters_of(saved));
  return taut::make_optimizer(kind, values);
}

ParameterGroup make_group(const std::string& argument) {
  const auto malformed = [&] {
    return UsageError(fmt::format(R"(--group takes GLOB:NAME=VALUE,..., not "{}")", argument));
  };
  const auto [glob, settings] = cut_at_last(argument, ':');
  if (settings.empty()) throw malformed();
  ParameterGroup group = {glob};
  for (const std::string& setting : split_at_commas(settings)) {
    const auto [name, text] = cut_at_last(setting, '=');
    const std::optional<double> value = text == "true"    ? 1
                                        : text == "false" ? 0
                                                          : parse_number<double>(text);
    if (!value) throw malformed();
    group.values[setting_name(name)] = *value;
  }
  return group;
}

ClipGroup make_clip_group(const std::string& argument) {
  const auto [globs, text] = cut_at_last(argument, '=');
  const std::optional<double> norm = parse_number<double>(text);
  if (!norm || globs.empty())
    throw UsageError(fmt::format(R"(--clip-group takes GLOB,...=NORM, not "{}")", argument));
  return {split_at_commas(globs), *norm};
}

LRSchedule make_schedule(const ScheduleFlags& flags, const LRSchedule& saved) {
  using enum LRSchedule::Decay;
  constexpr std::array<std::string_view, 4> names = {"constant", "linear", "cosine", "step"};
  const auto decay =
      flags.decay
          ? static_cast<LRSchedule::Decay>(std::ranges::find(names, *flags.decay) - names.begin())
          : saved.decay;
  const std::string choice = fmt::format("--lr-schedule {}", names.at(static_cast<size_t>(decay)));
  if (decay != linear && decay != cosine) refuse(flags.final_factor, "--final-factor", choice);
  if (decay != step) {
    refuse(flags.step_size, "--step-size", choice);
    refuse(flags.gamma, "--gamma", choice);
  }
  const int64_t warmup_steps = flags.warmup_steps.value_or(saved.warmup_steps);
  const std::optional<int64_t> total_steps =
      flags.total_steps ? flags.total_steps : saved.total_steps;
  if (decay == constant && warmup_steps == 0) refuse(flags.total_steps, "--total-steps", choice);
  return {decay,
          warmup_steps,
          total_steps == 0 ? std::nullopt : total_steps,
          flags.final_factor.value_or(saved.final_factor),
          flags.step_size.value_or(saved.step_size),
          flags.gamma.value_or(saved.gamma)};
}

template <class Rule>
Rule saved_rule(const std::optional<LossScale>& saved) {
  return saved && std::holds_alternative<Rule>(*saved) ? std::get<Rule>(*saved) : Rule();
}

std::optional<LossScale> make_loss_scale(const LossScaleFlags& flags, Precision precision,
                                         const std::optional<LossScale>& saved) {
  std::string rule = precision == Precision::f16 ? "auto" : "";
  if (saved) {
    const double* fixed = std::get_if<double>(&*saved);
    rule = fixed                                                ? fmt::to_string(*fixed)
           : std::holds_alternative<AutomaticLossScale>(*saved) ? "auto"
                                                                : "histogram";
  }
  rule = flags.rule.value_or(rule);
  const std::string choice = rule.empty() ? "a run with no --loss-scale" : "--loss-scale " + rule;
  if (rule != "auto") refuse(flags.growth_interval, "--growth-interval", choice);
  if (rule == "histogram") {
    const auto usual = saved_rule<HistogramLossScale>(saved);
    return HistogramLossScale{
        flags.initial.value_or(usual.initial), flags.update_period.value_or(usual.update_period),
        flags.bin_edge.value_or(usual.bin_edge), flags.threshold.value_or(usual.threshold),
        flags.track.empty() ? usual.track : flags.track};
  }
  refuse(flags.update_period, "--update-period", choice);
  refuse(flags.bin_edge, "--bin-edge", choice);
  refuse(flags.threshold, "--bin-threshold", choice);
  refuse(!flags.track.empty(), "--track", choice);
  if (rule == "auto") {
    const auto usual = saved_rule<AutomaticLossScale>(saved);
    return AutomaticLossScale{flags.initial.value_or(usual.initial),
                              flags.growth_interval.value_or(usual.growth_interval)};
  }
  refuse(flags.initial, "--initial-loss-scale", choice);
  if (!flags.rule) return saved;
  if (const std::optional<double> fixed = parse_number<double>(rule)) return *fixed;
  throw UsageError(
      fmt::format(R"(--loss-scale takes a number, auto or histogram, not "{}")", rule));
}

Precision make_precision(const std::optional<std::string>& flag) {
  return flag == "bf16" ? Precision::bf16 : flag == "f16" ? Precision::f16 : Precision::f32;
}

Accumulation make_accumulation(const std::string& flag) {
  if (flag == "mean") return Accumulation::mean;
  return flag == "sum" ? Accumulation::sum : Accumulation::running_mean;
}

Recompute::Mode make_recompute_mode(const std::string& flag) {
  using enum Recompute::Mode;
  return flag == "norms" ? norms : flag == "standard" ? standard : flag == "all" ? all : marked;
}

std::optional<int64_t> make_budget(const std::optional<std::string>& flag) {
  if (!flag) return std::nullopt;
  try {
    return parse_bytes(*flag);
  } catch (const Error& error) {
    throw UsageError(fmt::format("--memory: {}", error.what()));
  }
}

/// Changes the recipe where the flags say so.
void set_recipe(const JobFlags& job, TrainingFlags flags, const Model& model,
                TrainerOptions& options) {
  flags.loss = with_saved_loss(flags.loss, options.loss);
  options.loss = make_loss(flags, model);
  options.optimizer = make_optimizer(flags.optimizer, options.optimizer);
  if (!flags.optimizer.groups.empty()) options.groups.clear();
  std::ranges::transform(flags.optimizer.groups, std::back_inserter(options.groups), make_group);
  options.lr_schedule = make_schedule(flags.schedule, options.lr_schedule);
  options.accumulate = flags.accumulate.value_or(options.accumulate);
  if (flags.accumulation) options.accumulation = make_accumulation(*flags.accumulation);
  if (flags.clip_norm || !flags.clip_groups.empty()) {
    options.clip_norm = flags.clip_norm;
    options.clip_groups.clear();
    std::ranges::transform(flags.clip_groups, std::back_inserter(options.clip_groups),
                           make_clip_group);
  }
  options.clip_as_popart |= flags.clip_as_popart;
  if (job.precision) options.precision = make_precision(job.precision);
  options.loss_scale = make_loss_scale(flags.loss_scale, options.precision, options.loss_scale);
  if (flags.mode) options.mode = flags.mode == "train" ? Mode::train : Mode::eval;
  if (flags.no_repair) options.repair = false;
  if (job.max_trips) options.max_trips = job.max_trips;
}

}  // namespace

PredictorOptions predictor_options(const JobFlags& job) {
  return {.fetch = job.fetch,
          .precision = make_precision(job.precision),
          .memory = make_budget(job.memory),
          .offload = job.offload,
          .threads = job.threads,
          .seed = job.seed.value_or(0),
          .max_trips = job.max_trips,
          .experimental = compiler_options(job)};
}

TrainerOptions trainer_options(const JobFlags& job, const TrainingFlags& flags,
                               const Model& model) {
  TrainerOptions options = flags.weights_only ? TrainerOptions() : resumed_options(model);
  set_recipe(job, flags, model, options);
  set_tuning(flags.tuning, options);
  options.fetch = job.fetch;
  options.train = flags.train;
  options.freeze = flags.freeze;
  options.stop_gradient = flags.stop_gradient;
  options.memory = make_budget(job.memory);
  options.offload = job.offload;
  options.recompute = {make_recompute_mode(flags.recompute), flags.recompute_tensors,
                       flags.keep_tensors};
  options.distributed = world().size > 1;
  options.shard_optimizer = flags.shard_optimizer;
  options.pipeline_stages = flags.pipeline_stages;
  options.pipeline_cuts = flags.pipeline_cuts;
  options.threads = job.threads;
  options.seed = job.seed;
  options.resume = !flags.weights_only;
  options.experimental = compiler_options(job);
  return options;
}

FitOptions fit_options(const TrainFlags& flags, const Trainer& trainer) {
  FitOptions options = trainer.fit_options();
  if (flags.job.batch_size) options.batch_size = flags.job.batch_size;
  options.epochs = flags.epochs.value_or(options.epochs);
  if (flags.epochs || !trainer.has_unfinished_fit()) options.epochs_are_total = true;
  options.shuffle = flags.shuffle.value_or(options.shuffle);
  options.checkpoint_every = flags.checkpoint_every;
  options.buckets = flags.buckets.value_or(options.buckets);
  options.log = flags.log;
  options.report = flags.report;
  std::optional<EarlyStopping>& rule = options.early_stopping;
  if (flags.patience == 0) rule.reset();
  if (flags.patience > 0) (rule ? *rule : rule.emplace()).patience = *flags.patience;
  if (rule) {
    rule = {rule->patience, flags.min_delta.value_or(rule->min_delta), flags.best};
  } else if (flags.best || flags.min_delta) {
    throw UsageError(fmt::format("{} requires --patience", flags.best ? "--best" : "--min-delta"));
  }
  for (const std::string& argument : flags.padding) {
    const auto [name, text] = cut_at_last(argument, '=');
    const std::optional<double> value = parse_number<double>(text);
    if (!value) throw UsageError(fmt::format(R"(--pad takes NAME=VALUE, not "{}")", argument));
    options.padding[name] = *value;
  }
  return options;
}

std::map<std::string, Keep> keep_rules(const std::vector<std::string>& arguments) {
  using enum Keep::Kind;
  std::map<std::string, Keep> rules;
  for (const std::string& argument : arguments) {
    const auto [name, how] = cut_at_last(argument, '=');
    if (how == "all" || how == "final" || how == "sum") {
      rules[name] = {how == "all" ? all : how == "final" ? final : sum};
    } else if (const std::optional<int64_t> period = parse_number<int64_t>(how); period > 0) {
      rules[name] = {every, *period};
    } else {
      throw UsageError(
          fmt::format(R"(--keep takes NAME=all, final, sum or a period, not "{}")", argument));
    }
  }
  return rules;
}

}  // namespace taut::cli
