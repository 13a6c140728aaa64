#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "taut/ctc.hpp"
#include "taut/experimental.hpp"
#include "taut/optimizer.hpp"

namespace taut::cli {

/// The flags contradict each other or leave something open.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// "weight_decay" for "weight-decay".
inline std::string setting_name(std::string flag) {
  std::ranges::replace(flag, '-', '_');
  return flag;
}

// What the user typed. A flag that was not given is empty, and takes the checkpoint's value or
// else the library's default.

struct LossFlags {
  /// One of Taut's, such as "cross-entropy", or the name of a tensor.
  std::optional<std::string> name;
  std::optional<std::string> logits;
  std::optional<std::string> labels;
  std::optional<int64_t> ignore_index;
  std::optional<int> class_axis;
  std::optional<std::string> prediction;
  std::optional<std::string> target;
  std::vector<double> class_weights;
  std::optional<double> label_smoothing;
  std::optional<bool> shift;
  bool probabilities = false;
  std::optional<std::string> log_probs;
  std::optional<std::string> targets;
  std::optional<std::string> input_lengths;
  std::optional<std::string> target_lengths;
  std::optional<int64_t> blank;
  std::optional<std::string> reduction;
  bool zero_infinity = false;
  bool batch_major = false;
};

struct OptimizerFlags {
  std::optional<std::string> name;
  Hyperparameters values;
  /// Each is GLOB:NAME=VALUE,...
  std::vector<std::string> groups;
};

struct ScheduleFlags {
  std::optional<std::string> decay;
  std::optional<int64_t> warmup_steps;
  std::optional<int64_t> total_steps;
  std::optional<double> final_factor;
  std::optional<int64_t> step_size;
  std::optional<double> gamma;
};

struct LossScaleFlags {
  /// A number, "auto" or "histogram".
  std::optional<std::string> rule;
  std::optional<double> initial;
  std::optional<int64_t> growth_interval;
  std::optional<int64_t> update_period;
  std::optional<double> bin_edge;
  std::optional<double> threshold;
  std::vector<std::string> track;
};

struct TuningFlags {
  std::optional<std::string> head;
  int64_t classes = 0;
  std::string pooling = "none";
  std::string mask;
  std::string head_output = "logits";
  std::optional<int64_t> lora_rank;
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  std::string frozen = "f32";
};

struct TrainingFlags {
  TuningFlags tuning;
  LossFlags loss;
  OptimizerFlags optimizer;
  ScheduleFlags schedule;
  LossScaleFlags loss_scale;
  std::vector<std::string> train;
  std::vector<std::string> freeze;
  std::vector<std::string> stop_gradient;
  std::string recompute = "marked";
  std::vector<std::string> recompute_tensors;
  std::vector<std::string> keep_tensors;
  bool shard_optimizer = false;
  int pipeline_stages = 1;
  std::vector<std::string> pipeline_cuts;
  bool no_repair = false;
  std::optional<int64_t> accumulate;
  std::optional<std::string> accumulation;
  std::optional<double> clip_norm;
  /// Each is GLOB,...=NORM.
  std::vector<std::string> clip_groups;
  bool clip_as_popart = false;
  /// "train" or "eval".
  std::optional<std::string> mode;
  bool weights_only = false;
};

/// What every command that compiles a model takes.
struct JobFlags {
  std::string model;
  /// The file that some of the flags came from.
  std::optional<std::string> config;
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> data;
  std::optional<int64_t> batch_size;
  std::vector<std::string> fetch;
  std::optional<std::string> memory;
  std::optional<std::string> offload;
  int threads = 0;
  std::optional<std::string> precision;
  std::optional<uint64_t> seed;
  std::optional<int64_t> max_trips;
  experimental::CompilerOptions experimental;
  /// Each is WEIGHT=[MODE,]FACTOR.
  std::vector<std::string> serialize;
};

struct InspectFlags {
  std::string model;
  std::optional<std::string> tensor;
  /// Each is NAME=2,3.
  std::vector<std::string> shapes;
};

struct PlanFlags {
  JobFlags job;
  /// Each is NAME=2,3.
  std::vector<std::string> shapes;
  std::optional<std::string> report;
  bool schedule = false;
  std::vector<std::string> tensors;
  /// Absent for a plan of inference.
  std::optional<TrainingFlags> training;
};

struct ProfileFlags {
  bool is_printed = false;
  std::optional<std::string> trace;

  bool is_wanted() const { return is_printed || trace; }
};

struct TrainFlags {
  JobFlags job;
  ProfileFlags profile;
  TrainingFlags training;
  std::vector<std::string> validation;
  std::optional<int64_t> epochs;
  std::optional<bool> shuffle;
  std::optional<std::string> output;
  std::optional<std::string> checkpoint;
  int64_t checkpoint_every = 0;
  bool resume = false;
  std::optional<std::string> load_weights;
  bool partial_weights = false;
  std::optional<std::string> save_weights;
  std::optional<std::string> load_adapters;
  std::optional<std::string> save_adapters;
  std::optional<std::string> report;
  std::optional<std::string> log;
  std::optional<int64_t> patience;
  std::optional<double> min_delta;
  std::optional<std::string> best;
  std::optional<int64_t> buckets;
  /// Each is NAME=VALUE.
  std::vector<std::string> padding;
  std::optional<std::string> results;
  /// Each is NAME=all, final, sum or a period.
  std::vector<std::string> keep;
};

struct RunFlags {
  JobFlags job;
  ProfileFlags profile;
  std::optional<std::string> output;
};

struct DecodeFlags {
  std::string scores;
  std::optional<std::string> vocabulary;
  std::optional<std::string> lengths;
  std::optional<int64_t> blank;
  /// Absent if the file's shape is to decide.
  std::optional<bool> batch_major;
  bool greedy = false;
  /// Each is WORDS or WORDS=BOOST.
  std::vector<std::string> hotwords;
  ctc::SearchOptions search;
  ctc::PlanOptions plan;
};

}  // namespace taut::cli
