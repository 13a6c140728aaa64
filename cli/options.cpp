#include "options.hpp"

#include <fmt/format.h>

#include <algorithm>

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

Optimizer make_optimizer(const OptimizerFlags& flags) {
  for (const auto& [name, value] : flags.values) {
    try {
      taut::make_optimizer(flags.name, {{name, value}});
    } catch (const InputError&) {
      std::string flag = name.starts_with("beta") ? "--betas" : "--" + name;
      std::ranges::replace(flag, '_', '-');
      refuse(true, flag, "--optimizer " + flags.name);
    }
  }
  return taut::make_optimizer(flags.name, flags.values);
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

LRSchedule make_schedule(const ScheduleFlags& flags) {
  using enum LRSchedule::Decay;
  const std::string choice = "--lr-schedule " + flags.decay;
  const LRSchedule::Decay decay = flags.decay == "linear"   ? linear
                                  : flags.decay == "cosine" ? cosine
                                  : flags.decay == "step"   ? step
                                                            : constant;
  if (decay != linear && decay != cosine) {
    refuse(flags.total_steps, "--total-steps", choice);
    refuse(flags.final_factor, "--final-factor", choice);
  }
  if (decay != step) {
    refuse(flags.step_size, "--step-size", choice);
    refuse(flags.gamma, "--gamma", choice);
  }
  return {decay,
          flags.warmup_steps,
          flags.total_steps,
          flags.final_factor.value_or(0),
          flags.step_size.value_or(0),
          flags.gamma.value_or(LRSchedule().gamma)};
}

std::optional<LossScale> make_loss_scale(const LossScaleFlags& flags,
                                         const std::string& precision) {
  const std::string rule = flags.rule.value_or(precision == "f16" ? "auto" : "");
  const std::string choice = rule.empty() ? "a run with no --loss-scale" : "--loss-scale " + rule;
  if (rule != "auto") refuse(flags.growth_interval, "--growth-interval", choice);
  if (rule == "histogram") {
    const HistogramLossScale usual;
    return HistogramLossScale{flags.initial.value_or(usual.initial),
                              flags.update_period.value_or(usual.update_period),
                              flags.bin_edge.value_or(usual.bin_edge),
                              flags.threshold.value_or(usual.threshold), flags.track};
  }
  refuse(flags.update_period, "--update-period", choice);
  refuse(flags.bin_edge, "--bin-edge", choice);
  refuse(flags.threshold, "--bin-threshold", choice);
  refuse(!flags.track.empty(), "--track", choice);
  if (rule == "auto") {
    const AutomaticLossScale usual;
    return AutomaticLossScale{flags.initial.value_or(usual.initial),
                              flags.growth_interval.value_or(usual.growth_interval)};
  }
  refuse(flags.initial, "--initial-loss-scale", choice);
  if (!flags.rule) return std::nullopt;
  if (const std::optional<double> fixed = parse_number<double>(rule)) return *fixed;
  throw UsageError(
      fmt::format(R"(--loss-scale takes a number, auto or histogram, not "{}")", rule));
}

Precision make_precision(const std::string& flag) {
  return flag == "bf16" ? Precision::bf16 : flag == "f16" ? Precision::f16 : Precision::f32;
}

Accumulation make_accumulation(const std::string& flag) {
  if (flag == "mean") return Accumulation::mean;
  return flag == "sum" ? Accumulation::sum : Accumulation::running_mean;
}

Mode make_mode(const std::optional<std::string>& flag) {
  if (!flag) return Mode::as_exported;
  return *flag == "train" ? Mode::train : Mode::eval;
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
  TrainerOptions options = {.loss = make_loss(flags, model),
                            .optimizer = make_optimizer(flags.optimizer),
                            .fetch = job.fetch,
                            .train = flags.train,
                            .freeze = flags.freeze,
                            .stop_gradient = flags.stop_gradient,
                            .repair = !flags.no_repair,
                            .lr_schedule = make_schedule(flags.schedule),
                            .accumulate = flags.accumulate,
                            .accumulation = make_accumulation(flags.accumulation),
                            .clip_norm = flags.clip_norm,
                            .clip_as_popart = flags.clip_as_popart,
                            .precision = make_precision(job.precision),
                            .loss_scale = make_loss_scale(flags.loss_scale, job.precision),
                            .mode = make_mode(flags.mode),
                            .memory = make_budget(job.memory),
                            .offload = job.offload,
                            .recompute = {make_recompute_mode(flags.recompute),
                                          flags.recompute_tensors, flags.keep_tensors},
                            .distributed = world().size > 1,
                            .shard_optimizer = flags.shard_optimizer,
                            .pipeline_stages = flags.pipeline_stages,
                            .pipeline_cuts = flags.pipeline_cuts,
                            .threads = job.threads,
                            .seed = job.seed,
                            .resume = !flags.weights_only,
                            .max_trips = job.max_trips,
                            .experimental = compiler_options(job)};
  set_tuning(flags.tuning, options);
  std::ranges::transform(flags.optimizer.groups, std::back_inserter(options.groups), make_group);
  std::ranges::transform(flags.clip_groups, std::back_inserter(options.clip_groups),
                         make_clip_group);
  return options;
}

FitOptions fit_options(const TrainFlags& flags) {
  FitOptions options = {.batch_size = flags.job.batch_size,
                        .epochs = flags.epochs,
                        .epochs_are_total = true,
                        .shuffle = !flags.no_shuffle,
                        .checkpoint_every = flags.checkpoint_every,
                        .buckets = flags.buckets,
                        .log = flags.log,
                        .report = flags.report};
  if (flags.patience) options.early_stopping = {*flags.patience, flags.min_delta, flags.best};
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
