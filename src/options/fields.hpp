#pragma once

// The name of each option, listed once for reading and for writing. `field` is called with a name
// and the member, and returns itself.

#include <optional>
#include <string>
#include <vector>

#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut::options {

using Names = std::vector<std::string>;

// The names of an enumeration's values, or of a variant's alternatives, in their order.

inline Names names_of(Accumulation) { return {"mean", "sum", "running_mean"}; }
inline Names names_of(CTC::Reduction) { return {"mean", "sum"}; }
inline Names names_of(LinearHead::Pooling) { return {"none", "mean", "first"}; }
inline Names names_of(LoRA::Storage) { return {"f32", "bf16", "int8"}; }
inline Names names_of(LRSchedule::Decay) { return {"constant", "linear", "cosine", "step"}; }
inline Names names_of(Mode) { return {"as_exported", "train", "eval"}; }
inline Names names_of(Precision) { return {"f32", "bf16", "f16"}; }
inline Names names_of(Recompute::Mode) { return {"marked", "norms", "standard", "all"}; }
/// The first alternative of these two is a plain value, which needs no name.
inline Names names_of(const Loss&) {
  return {"cross_entropy", "mse", "l1", "binary_cross_entropy", "ctc"};
}
inline Names names_of(const LossScale&) { return {"auto", "histogram"}; }

/// A number of bytes, which may also be given as a size such as "512MiB".
struct Bytes {
  std::optional<int64_t>& value;
};

/// The name of an input, for which null says that there is none, as Python's None does.
struct OptionalInput {
  std::string& name;
};

void list_fields(auto& field, CrossEntropy& x) {
  field("logits", x.logits)("labels", x.labels)("ignore_index", x.ignore_index)("axis", x.axis);
  field("class_weights", x.class_weights)("label_smoothing", x.label_smoothing)("shift", x.shift);
}

void list_fields(auto& field, MeanSquaredError& x) {
  field("output", x.output)("target", x.target);
}

void list_fields(auto& field, L1& x) { field("output", x.output)("target", x.target); }

void list_fields(auto& field, BinaryCrossEntropy& x) {
  field("logits", x.logits)("target", x.target)("class_weights", x.class_weights);
  field("label_smoothing", x.label_smoothing)("from_logits", x.from_logits);
}

void list_fields(auto& field, CTC& x) {
  field("log_probs", x.log_probs)("targets", x.targets)("blank", x.blank);
  field("input_lengths", OptionalInput{x.input_lengths});
  field("target_lengths", OptionalInput{x.target_lengths});
  field("reduction", x.reduction)("zero_infinity", x.zero_infinity);
  field("from_logits", x.from_logits)("batch_major", x.batch_major)("memory", Bytes{x.memory});
}

void list_fields(auto& field, AutomaticLossScale& x) {
  field("initial", x.initial)("growth_interval", x.growth_interval);
}

void list_fields(auto& field, HistogramLossScale& x) {
  field("initial", x.initial)("update_period", x.update_period)("bin_edge", x.bin_edge);
  field("threshold", x.threshold)("track", x.track);
}

void list_fields(auto& field, LRSchedule& x) {
  field("decay", x.decay)("warmup_steps", x.warmup_steps)("total_steps", x.total_steps);
  field("final_factor", x.final_factor)("step_size", x.step_size)("gamma", x.gamma);
}

void list_fields(auto& field, ClipGroup& x) { field("globs", x.globs)("max_norm", x.max_norm); }

void list_fields(auto& field, LinearHead& x) {
  field("tensor", x.tensor)("classes", x.classes)("pooling", x.pooling);
  field("mask", x.mask)("output", x.output);
}

void list_fields(auto& field, LoRA& x) {
  field("rank", x.rank)("alpha", x.alpha)("targets", x.targets)("frozen", x.frozen);
}

void list_fields(auto& field, Recompute& x) {
  field("mode", x.mode)("tensors", x.tensors)("keep", x.keep);
}

void list_fields(auto& field, EarlyStopping& x) {
  field("patience", x.patience)("min_delta", x.min_delta);
}

/// A Trainer and a Predictor both have these, and they decide the results.
void list_arithmetic(auto& field, auto& x) {
  field("precision", x.precision)("mode", x.mode)("max_trips", x.max_trips);
}

/// A Trainer and a Predictor both have these, and a recipe leaves them out.
void list_resources(auto& field, auto& x) {
  field("memory", Bytes{x.memory})("offload", x.offload)("fetch", x.fetch);
  field("threads", x.threads)("seed", x.seed);
}

/// The manifest has its own fields for the seed, the trained weights, the head and the adapters.
void list_recipe(auto& field, TrainerOptions& x) {
  field("loss", x.loss)("optimizer", x.optimizer)("groups", x.groups);
  field("lr_schedule", x.lr_schedule)("loss_scale", x.loss_scale);
  field("accumulate", x.accumulate)("accumulation", x.accumulation);
  field("clip_norm", x.clip_norm)("clip_groups", x.clip_groups)("clip_as_popart", x.clip_as_popart);
  field("repair", x.repair);
  list_arithmetic(field, x);
}

void list_recipe(auto& field, FitOptions& x) {
  field("batch_size", x.batch_size)("epochs", x.epochs)("epochs_are_total", x.epochs_are_total);
  field("shuffle", x.shuffle)("buckets", x.buckets)("padding", x.padding);
  field("early_stopping", x.early_stopping);
}

void list_fields(auto& field, TrainerOptions& x) {
  list_resources(field, x);
  list_recipe(field, x);
  field("head", x.head)("lora", x.lora)("train", x.train)("freeze", x.freeze);
  field("stop_gradient", x.stop_gradient)("recompute", x.recompute)("resume", x.resume);
  field("distributed", x.distributed)("shard_optimizer", x.shard_optimizer);
  field("pipeline_stages", x.pipeline_stages)("pipeline_cuts", x.pipeline_cuts);
}

void list_fields(auto& field, PredictorOptions& x) {
  list_resources(field, x);
  list_arithmetic(field, x);
}

void list_fields(auto& field, FitOptions& x) { list_recipe(field, x); }

}  // namespace taut::options
