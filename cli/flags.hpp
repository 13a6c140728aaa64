#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "taut/experimental.hpp"

namespace taut::cli {

/// The flags contradict each other or leave something open.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What the user typed. A flag that was not given is empty, and takes the library's default.

struct LossFlags {
  /// "cross-entropy", "mse" or the name of a tensor.
  std::optional<std::string> name;
  std::optional<std::string> logits;
  std::optional<std::string> labels;
  std::optional<int64_t> ignore_index;
  std::optional<int> class_axis;
  std::optional<std::string> prediction;
  std::optional<std::string> target;
};

struct OptimizerFlags {
  std::string name = "adamw";
  std::optional<double> lr;
  std::optional<double> weight_decay;
  std::optional<double> momentum;
  std::optional<double> dampening;
  std::optional<bool> nesterov;
  std::optional<std::array<double, 2>> betas;
  std::optional<double> eps;
};

struct TrainingFlags {
  LossFlags loss;
  OptimizerFlags optimizer;
  std::vector<std::string> train;
  std::vector<std::string> freeze;
  /// "train" or "eval".
  std::optional<std::string> mode;
};

/// What every command that compiles a model takes.
struct JobFlags {
  std::string model;
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> data;
  std::optional<int64_t> batch_size;
  std::vector<std::string> fetch;
  std::optional<std::string> memory;
  int threads = 0;
  std::optional<int64_t> max_trips;
  experimental::CompilerOptions experimental;
};

struct PlanFlags {
  JobFlags job;
  /// Each is NAME=2,3.
  std::vector<std::string> shapes;
  bool schedule = false;
  std::vector<std::string> tensors;
  /// Absent for a plan of inference.
  std::optional<TrainingFlags> training;
};

struct TrainFlags {
  JobFlags job;
  TrainingFlags training;
  std::vector<std::string> validation;
  int64_t epochs = 1;
  bool no_shuffle = false;
  uint64_t seed = 0;
  std::optional<std::string> output;
};

struct RunFlags {
  JobFlags job;
  std::optional<std::string> output;
};

}  // namespace taut::cli
