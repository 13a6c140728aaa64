#include <algorithm>
#include <array>

#include "declare.hpp"

namespace taut::cli {
namespace {

void add_loss(CLI::App& command, LossFlags& loss) {
  command.option_defaults()->group("Loss");
  command.add_option(
      "--loss", loss.name,
      "cross-entropy, binary-cross-entropy, mse, l1, ctc or a scalar tensor (default: loss)");
  command.add_option("--logits", loss.logits,
                     "The cross-entropies, ctc: the scores (default: the output)");
  command.add_option("--labels", loss.labels, "cross-entropy: the classes (default: labels)");
  command.add_option("--ignore-index", loss.ignore_index,
                     "cross-entropy: a label that does not count (default: -100)");
  command.add_option("--class-axis", loss.class_axis,
                     "cross-entropy: the axis of the classes (default: -1)");
  command.add_flag_function(
      "--shift,!--no-shift", [&loss](int64_t votes) { loss.shift = votes > 0; },
      "cross-entropy: score each position on the next label");
  command
      .add_option("--class-weights", loss.class_weights, "The cross-entropies: one for each class")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("W,W,...");
  command.add_option("--label-smoothing", loss.label_smoothing, "The cross-entropies (default: 0)");
  command.add_flag("--probabilities", loss.probabilities,
                   "binary-cross-entropy: the scores are probabilities, though not from a sigmoid");
  command.add_option("--prediction", loss.prediction,
                     "mse, l1: the estimate (default: the output)");
  command.add_option("--target", loss.target,
                     "mse, l1, binary-cross-entropy: the truth (default: target)");
  command.add_option("--log-probs", loss.log_probs, "ctc: scores that need no log-softmax")
      ->excludes("--logits");
  command.add_option("--targets", loss.targets,
                     "ctc: a row of labels for each sample (default: targets)");
  command.add_option("--input-lengths", loss.input_lengths,
                     "ctc: default: input_lengths; '' for all frames");
  command.add_option("--target-lengths", loss.target_lengths,
                     "ctc: default: target_lengths; '' if the padding is negative");
  command.add_option("--blank", loss.blank, "ctc: the class of no label (default: 0)");
  command.add_option("--reduction", loss.reduction, "ctc (default: mean)")
      ->check(CLI::IsMember({"mean", "sum"}));
  command.add_flag("--zero-infinity", loss.zero_infinity,
                   "ctc: leave out samples with too few frames");
  command.add_flag("--batch-major", loss.batch_major, "ctc: the scores are [batch, time, classes]");
}

struct Setting {
  const char* flag;
  const char* help;
};

constexpr Setting numbers[] = {
    {"lr", "The learning rate"},
    {"weight-decay", "Default: 0.01 for adamw, else 0"},
    {"momentum", "sgd, adagrad, rmsprop, adadelta"},
    {"dampening", "sgd"},
    {"eps", "All but sgd"},
    {"alpha", "rmsprop"},
    {"rho", "adadelta"},
    {"lr-decay", "adagrad"},
    {"initial-accumulator-value", "adagrad"},
    {"max-weight-norm", "lamb"},
    {"velocity-scaling", "sgd"},
};

constexpr Setting switches[] = {
    {"nesterov", "sgd"},
    {"amsgrad", "adam, adamw"},
    {"centered", "rmsprop"},
    {"maximize", "Climb rather than descend"},
    {"decoupled-weight-decay", "Shrink the weight directly; not for sgd or adamw"},
    {"bias-correction", "adam, adamw, lamb (default: on)"},
    {"scaled-state", "The adam family: keep the loss scale in the moments"},
    {"eps-outside-max", "adamax"},
    {"tensorflow", "rmsprop: TensorFlow's form"},
    {"always-dampen", "sgd"},
    {"combined-accumulator", "sgd"},
};

void add_optimizer(CLI::App& command, OptimizerFlags& optimizer) {
  command.option_defaults()->group("Optimizer (settings and defaults as in torch.optim)");
  command.add_option("--optimizer", optimizer.name, "Default: adamw")
      ->check(CLI::IsMember(
          {"sgd", "adam", "adamw", "adamax", "lamb", "adagrad", "rmsprop", "adadelta"}));
  Hyperparameters& values = optimizer.values;
  for (const auto& [flag, help] : numbers) {
    command.add_option_function<double>(
        std::string("--") + flag,
        [&values, name = setting_name(flag)](double value) { values[name] = value; }, help);
  }
  const auto set_betas = [&values](const std::array<double, 2>& betas) {
    values.insert({{"beta1", betas[0]}, {"beta2", betas[1]}});
  };
  command
      .add_option_function<std::array<double, 2>>("--betas", set_betas,
                                                  "The adam family (default: 0.9,0.999)")
      ->delimiter(',')
      ->type_name("B1,B2");
  for (const auto& [flag, help] : switches) {
    command.add_flag_function(
        std::string("--") + flag + ",!--no-" + flag,
        [&values, name = setting_name(flag)](int64_t votes) { values[name] = votes > 0; }, help);
  }
  add_repeated(command, "--group", optimizer.groups, "GLOB:NAME=VALUE,...",
               "Other settings for some weights");
}

void add_schedule(CLI::App& command, ScheduleFlags& schedule) {
  command.option_defaults()->group("Schedule");
  command
      .add_option("--lr-schedule", schedule.decay, "What follows the warm-up (default: constant)")
      ->check(CLI::IsMember({"constant", "linear", "cosine", "step"}));
  command.add_option("--warmup-steps", schedule.warmup_steps, "Default: 0")->check(at_least(0));
  command
      .add_option("--total-steps", schedule.total_steps,
                  "Of one curve over all runs (default, or 0: each run has its own)")
      ->check(at_least(0));
  command.add_option("--final-factor", schedule.final_factor, "linear, cosine (default: 0)");
  command.add_option("--step-size", schedule.step_size, "step: the steps between two cuts")
      ->check(at_least(1));
  command.add_option("--gamma", schedule.gamma, "step: the factor of each cut (default: 0.1)");
}

void add_loss_scale(CLI::App& command, LossScaleFlags& scale) {
  command.option_defaults()->group("Loss scale");
  command.add_option("--loss-scale", scale.rule,
                     "A number, auto or histogram (default: auto for f16)");
  command.add_option("--initial-loss-scale", scale.initial, "Default: 65536, or 1 for histogram");
  command.add_option("--growth-interval", scale.growth_interval, "auto (default: 2000)")
      ->check(at_least(1));
  command.add_option("--update-period", scale.update_period, "histogram (default: 1)")
      ->check(at_least(1));
  command.add_option("--bin-edge", scale.bin_edge, "histogram (default: 0.125)");
  command.add_option("--bin-threshold", scale.threshold, "histogram (default: 1e-7)");
  add_repeated(command, "--track", scale.track, "TENSOR", "histogram: count this one's gradient");
}

void add_tuning(CLI::App& command, TuningFlags& tuning) {
  command.option_defaults()->group("Fine-tuning");
  CLI::Option* head =
      command.add_option("--head", tuning.head, "Put a new classifier on this tensor")
          ->type_name("TENSOR");
  head->needs(command.add_option("--classes", tuning.classes, "Of the head")
                  ->check(at_least(1))
                  ->needs(head));
  command
      .add_option("--pooling", tuning.pooling, "Over the positions or the image (default: none)")
      ->check(CLI::IsMember({"none", "mean", "first"}))
      ->needs(head);
  command.add_option("--mask", tuning.mask, "Take the mean over the positions where this is not 0")
      ->type_name("TENSOR")
      ->needs(head);
  command
      .add_option("--head-output", tuning.head_output, "The name of its scores (default: logits)")
      ->needs(head);

  CLI::Option* rank = command
                          .add_option("--lora-rank", tuning.lora_rank,
                                      "Train adapters of this rank, not the weights")
                          ->check(at_least(1));
  command.add_option("--lora-alpha", tuning.lora_alpha, "Default: the rank")->needs(rank);
  add_repeated(command, "--lora-target", tuning.lora_targets, "GLOB",
               "Adapt these layers, such as q_proj (default: all products)")
      ->needs(rank);
  command.add_option("--frozen", tuning.frozen, "How the frozen weights are held (default: f32)")
      ->check(CLI::IsMember({"f32", "bf16", "int8"}))
      ->needs(rank);
}

}  // namespace

std::vector<const CLI::Option*> add_training(CLI::App& command, TrainingFlags& training) {
  const auto others = std::ssize(command.get_options());
  add_tuning(command, training.tuning);
  add_loss(command, training.loss);
  add_optimizer(command, training.optimizer);
  add_schedule(command, training.schedule);
  add_loss_scale(command, training.loss_scale);

  command.option_defaults()->group("Training");
  add_repeated(command, "--train", training.train, "GLOB", "Train exactly these initializers");
  add_repeated(command, "--freeze", training.freeze, "GLOB", "Do not train these initializers");
  add_repeated(command, "--stop-gradient", training.stop_gradient, "GLOB",
               "Let no gradient pass through these tensors");
  command.add_option("--recompute", training.recompute, "What the backward pass computes again")
      ->check(CLI::IsMember({"marked", "norms", "standard", "all"}));
  add_repeated(command, "--recompute-tensor", training.recompute_tensors, "GLOB",
               "Mark these tensors to be computed again");
  add_repeated(command, "--keep-tensor", training.keep_tensors, "GLOB",
               "Exempt these tensors from --recompute");
  command.add_flag("--no-repair", training.no_repair, "Take the file's initializers as they are");
  command.add_option("--accumulate", training.accumulate, "Cut each batch into this many")
      ->check(at_least(1));
  command.add_option("--accumulation", training.accumulation, "Default: mean")
      ->check(CLI::IsMember({"mean", "sum", "running-mean"}));
  command.add_option("--clip-norm", training.clip_norm,
                     "The largest norm of all gradients together");
  add_repeated(command, "--clip-group", training.clip_groups, "GLOB,...=NORM", "The same for some")
      ->excludes("--clip-norm");
  command.add_flag("--clip-as-popart", training.clip_as_popart, "Clip what PopART does");
  command.add_option("--mode", training.mode, "For dropout and batch norms (default: as exported)")
      ->check(CLI::IsMember({"train", "eval"}));
  command.add_flag("--weights-only", training.weights_only,
                   "Start afresh from a checkpoint's weights");

  command.option_defaults()->group("Under mpirun");
  command.add_flag("--shard-optimizer", training.shard_optimizer,
                   "Give each rank only its share of the optimizer's state");
  command
      .add_option("--pipeline-stages", training.pipeline_stages,
                  "Spread the layers over this many ranks")
      ->check(at_least(1));
  add_repeated(command, "--pipeline-cut", training.pipeline_cuts, "TENSOR",
               "End a stage here (default: by cost)");
  command.option_defaults()->group("Training");

  const std::vector<CLI::Option*> all = command.get_options();
  return {all.begin() + others, all.end()};
}

}  // namespace taut::cli
