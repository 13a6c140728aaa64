#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "taut/table.hpp"

namespace taut {

// Arguments, defaults and results are those of torch.optim. The fields after `maximize` select
// PopART's variants, whose formulas are in docs/optimizers.md.

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
  double velocity_scaling = 1;
  bool always_dampen = false;
  bool combined_accumulator = false;
};

/// Weight decay is added to the gradient, as an L2 penalty.
struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  bool bias_correction = true;
  bool scaled_state = false;
};

/// Weight decay shrinks the weight directly.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
  bool bias_correction = true;
  bool scaled_state = false;
};

struct Adamax {
  double lr = 2e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  bool eps_outside_max = false;
  bool scaled_state = false;
};

/// Adam, with each weight's step scaled to that weight's norm.
struct Lamb {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
  bool decoupled_weight_decay = true;
  bool bias_correction = true;
  bool scaled_state = false;
  double max_weight_norm = 10;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  double momentum = 0;
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  bool tensorflow = false;
};

struct Adadelta {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  double momentum = 0;
};

using Optimizer = std::variant<SGD, Adam, AdamW, Adamax, Lamb, Adagrad, RMSprop, Adadelta>;

/// How an optimizer stores its state. It computes in f32 with each.
enum class OptimizerState : uint8_t { f32, bf16, int8 };

/// An optimizer's fields by name. The betas are "beta1" and "beta2", and a bool is 0 or 1.
using Hyperparameters = std::map<std::string, double>;

/// `name` is the struct's, in lower case. Throws InputError for an unknown name or field.
Optimizer make_optimizer(std::string_view name, const Hyperparameters& values = {});

/// Other values for the trained weights that a glob matches.
struct ParameterGroup {
  std::string glob;
  Hyperparameters values;
};

/// A factor on every learning rate, by the number of steps that the run has made.
struct LRSchedule {
  enum class Decay : uint8_t { constant, linear, cosine, step };

  Decay decay = Decay::constant;
  int64_t warmup_steps = 0;
  /// If this is set, one curve spans all of a trainer's steps, the warm-up among them. Otherwise
  /// each run of `fit` has its own.
  std::optional<int64_t> total_steps;
  double final_factor = 0;
  int64_t step_size = 0;
  double gamma = 0.1;
};

namespace table {

inline Choices choices(const Optimizer&) {
  return {"sgd", "adam", "adamw", "adamax", "lamb", "adagrad", "rmsprop", "adadelta"};
}
inline Choices choices(OptimizerState) { return {"f32", "bf16", "int8"}; }
inline Choices choices(LRSchedule::Decay) { return {"constant", "linear", "cosine", "step"}; }

/// A setting means the same in every optimizer that has it, so they share one table.
template <std::convertible_to<Optimizer> Kind>
void list_fields(Kind& x, auto field) requires(!std::same_as<Kind, Optimizer>) {
#define TAUT_SETTING(name, help) \
  if constexpr (requires { x.name; }) field(x.name, #name, help)
  TAUT_SETTING(lr, "The learning rate");
  TAUT_SETTING(weight_decay, "How strongly the weights are pulled towards 0");
  TAUT_SETTING(momentum, "How much of the last step's direction is kept");
  TAUT_SETTING(betas, "The decay rates of the first and the second moment");
  TAUT_SETTING(eps, "What is added to the denominator");
  TAUT_SETTING(dampening, "The share of each gradient that the momentum leaves out");
  TAUT_SETTING(nesterov, "Use Nesterov's momentum");
  TAUT_SETTING(amsgrad, "Divide by the largest second moment so far");
  TAUT_SETTING(alpha, "The decay rate of the mean square");
  TAUT_SETTING(centered, "Divide by the gradient's deviation");
  TAUT_SETTING(rho, "The decay rate of both mean squares");
  TAUT_SETTING(lr_decay, "Divide the rate by 1 plus this times the steps so far");
  TAUT_SETTING(initial_accumulator_value, "Where the sum of squares starts");
  TAUT_SETTING(maximize, "Climb rather than descend");
  TAUT_SETTING(decoupled_weight_decay, "Shrink the weight directly, not through the gradient");
  TAUT_SETTING(bias_correction, "Correct the moments for their start at 0");
  TAUT_SETTING(max_weight_norm, "The most that a weight's norm counts for; 0 for no scaling");
  TAUT_SETTING(scaled_state, "Keep the loss scale as a factor of the moments");
  TAUT_SETTING(eps_outside_max, "Add eps to the largest gradient so far, not to each");
  TAUT_SETTING(tensorflow, "Use TensorFlow's formula, with eps under the root");
  TAUT_SETTING(velocity_scaling, "Store the velocity times this");
  TAUT_SETTING(always_dampen, "Dampen the first step too, and also without momentum");
  TAUT_SETTING(combined_accumulator, "Store the velocity as prepared for the next gradient");
#undef TAUT_SETTING
}

void list_fields(LRSchedule& x, auto field) {
  field(x.decay, "decay", "What follows the warm-up", {.flag = "lr-schedule"});
  field(x.warmup_steps, "warmup_steps", "Raise the rate evenly over so many steps", {.minimum = 0});
  field(x.total_steps, "total_steps",
        "Where a linear or cosine decay ends; by default with the run", {.minimum = 0});
  field(x.final_factor, "final_factor", "The share of the rate at which such a decay ends");
  field(x.step_size, "step_size", "The steps between two cuts of a step decay", {.minimum = 0});
  field(x.gamma, "gamma", "The factor of each cut");
}

}  // namespace table
}  // namespace taut
