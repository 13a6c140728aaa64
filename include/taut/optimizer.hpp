#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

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
  /// The velocity is stored times this.
  double velocity_scaling = 1;
  /// Dampens the first step too, and also without momentum.
  bool always_dampen = false;
  /// Stores the velocity as prepared for the next step, ready to take its gradient.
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
  /// The moments keep the loss scale as a factor.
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
  /// Adds eps to the largest gradient so far, rather than to each gradient.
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
  /// The most that a weight's norm counts for. 0 leaves the step unscaled.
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
  /// The mean square starts at 1, eps goes under the root, and the momentum holds the rate.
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

/// An optimizer's fields by name. The betas are "beta1" and "beta2", and a bool is 0 or 1.
using Hyperparameters = std::map<std::string, double>;

/// `name` is the struct's, in lower case. Throws InputError for a name or a field that there is
/// not.
Optimizer make_optimizer(std::string_view name, const Hyperparameters& values = {});

/// These two return the arguments with which make_optimizer gives this optimizer.
std::string_view name_of(const Optimizer& optimizer);
Hyperparameters hyperparameters_of(const Optimizer& optimizer);

/// Other values for the trained weights that a glob matches.
struct ParameterGroup {
  std::string glob;
  Hyperparameters values;
};

/// A factor on every learning rate, by the number of steps that the run has made.
struct LRSchedule {
  enum class Decay : uint8_t { constant, linear, cosine, step };

  /// What follows the warm-up.
  Decay decay = Decay::constant;
  /// The factor rises evenly, from 1 / warmup_steps to 1.
  int64_t warmup_steps = 0;
  /// Linear and cosine decay reach final_factor after this many steps, the warm-up among them. If
  /// it is set, one curve spans all of a trainer's steps. Otherwise each run of `fit` has its own.
  std::optional<int64_t> total_steps;
  double final_factor = 0;
  /// Step decay multiplies by gamma after every step_size steps.
  int64_t step_size = 0;
  double gamma = 0.1;
};

}  // namespace taut
