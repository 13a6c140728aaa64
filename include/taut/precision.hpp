#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace taut {

/// The type to which matrix products and convolutions round their f32 operands. They sum in f32,
/// and all else, the weights included, stays f32.
enum class Precision : uint8_t { f32, bf16, f16 };

/// Halves the scale at each step that overflows, and doubles it after growth_interval that do not.
struct AutomaticLossScale {
  double initial = 65536;
  int64_t growth_interval = 2000;
};

/// PopART's rule. After the first step, and then every update_period steps, the scale is halved if
/// more than `threshold` of the tracked gradients' elements lay above bin_edge times the largest
/// f16, and is doubled otherwise.
struct HistogramLossScale {
  double initial = 1;
  int64_t update_period = 1;
  double bin_edge = 0.125;
  double threshold = 1e-7;
  /// Tensors whose gradients count. By default, the results of the products and convolutions that
  /// lie in no loop or branch.
  std::vector<std::string> track;
};

/// What the loss is multiplied by for the backward pass, so that small gradients survive rounding
/// to f16. A number is a fixed scale.
using LossScale = std::variant<double, AutomaticLossScale, HistogramLossScale>;

}  // namespace taut
