#pragma once

#include <array>
#include <variant>

namespace taut {

// Arguments, defaults and results are those of torch.optim.

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// Weight decay is added to the gradient, as an L2 penalty.
struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

/// Weight decay shrinks the weight directly.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

using Optimizer = std::variant<SGD, Adam, AdamW>;

}  // namespace taut
