#pragma once

// The options of a Trainer and of a Predictor. The tables below the structs explain each one.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "taut/device.hpp"
#include "taut/error.hpp"
#include "taut/experimental.hpp"
#include "taut/fit.hpp"
#include "taut/loss.hpp"
#include "taut/mode.hpp"
#include "taut/optimizer.hpp"
#include "taut/precision.hpp"
#include "taut/recompute.hpp"
#include "taut/tuning.hpp"

namespace taut {

enum class Accumulation : uint8_t { mean, sum, running_mean };

struct ClipGroup {
  std::vector<std::string> globs;
  double max_norm = 1;
};

struct TrainerOptions {
  Loss loss = "loss";
  Optimizer optimizer = AdamW{};
  /// The gradient of a tensor x is fetched as "Gradient___x".
  std::vector<std::string> fetch;

  std::optional<LinearHead> head;
  std::optional<LoRA> lora;
  /// With `lora`, the adapters are trained too. Running statistics never are.
  std::vector<std::string> train;
  std::vector<std::string> freeze;
  /// If this is empty, the checkpoint's globs apply.
  std::vector<std::string> stop_gradient;
  bool repair = true;

  std::vector<ParameterGroup> groups;
  OptimizerState optimizer_state = OptimizerState::f32;
  LRSchedule lr_schedule;
  int64_t accumulate = 1;
  Accumulation accumulation = Accumulation::mean;
  std::optional<double> clip_norm;
  std::vector<ClipGroup> clip_groups;
  bool clip_as_popart = false;
  Precision precision = Precision::f32;
  std::optional<LossScale> loss_scale;
  Mode mode = Mode::as_exported;

  /// This bounds a plan's total_bytes. A job that cannot be made to fit is a BudgetError.
  std::optional<int64_t> memory;
  std::optional<std::string> offload;
  Recompute recompute;

  /// All ranks must then make the same calls in the same order. The next three options imply it.
  bool distributed = false;
  bool shard_optimizer = false;
  int pipeline_stages = 1;
  std::vector<std::string> pipeline_cuts;

  int threads = 0;
  /// If this is not set, the seed is the checkpoint's, or 0.
  std::optional<uint64_t> seed;
  bool resume = true;
  /// A run in which a loop would go on for longer is refused. Training through such a loop needs
  /// it.
  std::optional<int64_t> max_trips;
  bool profile = false;
  experimental::CompilerOptions experimental;
  /// The handler may be called while the trainer holds its mutex, so it must not call the trainer.
  WarningHandler on_warning;
  /// When a checkpoint is resumed, each option of its recipe that is left at the default here takes
  /// the checkpoint's value. To choose a default on purpose, start from `resumed_options`.
  bool takes_recipe = true;
  Device device = Device::cpu;
  /// A file from `save_adapters`, or PEFT's folder. Without `lora`, its own settings apply.
  std::optional<std::string> adapters;
};

/// Each of these means what it does for a Trainer.
struct PredictorOptions {
  std::vector<std::string> fetch;
  Precision precision = Precision::f32;
  /// Running statistics stay as they are in any mode.
  Mode mode = Mode::eval;
  std::optional<int64_t> memory;
  std::optional<std::string> offload;
  int threads = 0;
  /// The random ops also depend on the number of runs so far.
  uint64_t seed = 0;
  std::optional<int64_t> max_trips;
  bool profile = false;
  experimental::CompilerOptions experimental;
  WarningHandler on_warning;
  Device device = Device::cpu;
  std::optional<std::string> adapters;
  /// If there are any, these tensors take the place of the model's outputs, and the inputs that
  /// they do not need are not asked for.
  std::vector<std::string> outputs;
};

/// Changes the options that a JSON object names, in the form that the C API takes. An unknown key
/// or a value of the wrong kind is an InputError.
void read_options(std::string_view json, TrainerOptions& options);
void read_options(std::string_view json, PredictorOptions& options);
void read_options(std::string_view json, FitOptions& options);
/// Returns all the options of a table in that form.
std::string options_to_json(const TrainerOptions& options);
std::string options_to_json(const PredictorOptions& options);
std::string options_to_json(const FitOptions& options);

namespace table {

inline Choices choices(Accumulation) { return {"mean", "sum", "running_mean"}; }
inline Choices choices(Mode) { return {"as_exported", "train", "eval"}; }

void list_fields(ClipGroup& x, auto field) {
  field(x.globs, "globs", "The trained weights whose gradients are clipped by their joint norm");
  field(x.max_norm, "max_norm", "The largest such norm");
}

/// A Trainer and a Predictor both have these options.
void list_common(auto& x, auto field) {
  field(Bytes{x.memory}, "memory",
        "Fit the job into this, such as 512MiB; by default the machine's",
        {.section = "The job", .minimum = 0, .scope = process});
  field(x.offload, "offload", "Keep what does not fit in this folder, until the job ends",
        {.value = "DIR", .scope = process});
  field(x.threads, "threads", "0 takes OMP_NUM_THREADS, or each physical core",
        {.minimum = 0, .scope = process});
  field(x.fetch, "fetch", "Also return this tensor", {.value = "TENSOR", .scope = job});
  field(x.adapters, "adapters", "Add these adapters: a file, or PEFT's folder",
        {.flag = "load-adapters", .value = "PATH", .scope = process});
  // The ranks compare the seed that results, which may be a checkpoint's.
  field(x.seed, "seed", "The key of the random ops and of the order of the samples",
        {.minimum = 0, .scope = process});
  field(x.precision, "precision", "Mixed precision: the type of products' operands");
  field(x.mode, "mode", "How dropout and batch normalization run");
  field(x.max_trips, "max_trips", "A bound for loops whose trips are not fixed", {.minimum = 0});
  field(x.profile, "profile", "Time each kernel", {.flag = no_flag, .scope = process});
  field(x.experimental, "experimental", "The compiler's options",
        {.section = "Experimental", .scope = process});
  field(x.device, "device", "cuda needs a build with TAUT_WITH_CUDA", {.scope = process});
}

void list_fields(PredictorOptions& x, auto field) {
  list_common(x, field);
  field(x.outputs, "outputs", "Compute this in place of the model's outputs",
        {.section = "The job", .value = "TENSOR", .scope = process});
}

void list_fields(TrainerOptions& x, auto field) {
  list_common(x, field);
  // A checkpoint holds the head and the adapters in its graph, and the ranks compare that graph and
  // the weights that are trained.
  field(x.head, "head", "A new classifier", {.section = "What is trained", .scope = process});
  field(x.lora, "lora", "Adapters to train in place of the weights", {.scope = process});
  field(x.train, "train", "Train exactly these initializers", {.value = "GLOB", .scope = process});
  field(x.freeze, "freeze", "Do not train these initializers", {.value = "GLOB", .scope = process});
  field(x.stop_gradient, "stop_gradient", "Let no gradient pass through these tensors",
        {.value = "GLOB", .scope = process});
  field(x.repair, "repair", "Undo what an exporter did to the weights, such as splitting a tie");
  field(x.resume, "resume", "Go on from where a checkpoint stopped, rather than take its weights",
        {.flag = no_flag, .scope = process});

  field(x.loss, "loss", "The loss to add, or a scalar that the model computes",
        {.section = "Loss", .value = "TENSOR"});
  field(x.optimizer, "optimizer", "The update rule, as in torch.optim", {.section = "Optimizer"});
  field(x.groups, "groups", "Other settings for some weights; the later group wins",
        {.flag = "group", .value = "GLOB:NAME=VALUE,..."});
  field(x.optimizer_state, "optimizer_state", "Store the optimizer's state in fewer bits");
  field(x.lr_schedule, "lr_schedule", "A factor on every learning rate", {.section = "Schedule"});
  field(x.loss_scale, "loss_scale",
        "A rule or a fixed factor for the loss; by default auto for f16",
        {.section = "Loss scale", .value = "X"});

  field(x.accumulate, "accumulate", "Cut each batch into so many micro-batches",
        {.section = "Gradients", .minimum = 1});
  field(x.accumulation, "accumulation", "How the micro-batches' gradients are combined");
  field(x.clip_norm, "clip_norm", "The largest norm of all gradients together");
  field(x.clip_groups, "clip_groups", "The largest norm of some weights' gradients",
        {.flag = "clip-group", .value = "GLOB,...=NORM"});
  field(x.clip_as_popart, "clip_as_popart", "Clip what PopART does, such as SGD's velocity");
  field(x.recompute, "recompute", "Activation checkpointing", {.scope = process});

  field(x.distributed, "distributed", "Train together with the other ranks of world()",
        {.section = "Under mpirun", .flag = no_flag, .scope = process});
  field(x.shard_optimizer, "shard_optimizer", "Give each rank only its share of the state (ZeRO)",
        {.scope = job});
  field(x.pipeline_stages, "pipeline_stages", "Spread the layers over so many ranks",
        {.minimum = 1, .scope = job});
  field(x.pipeline_cuts, "pipeline_cuts", "End a stage here; by default the costs decide",
        {.flag = "pipeline-cut", .value = "TENSOR", .scope = job});
}

}  // namespace table
}  // namespace taut
