#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "taut/table.hpp"

namespace taut {

/// The type to which matrix products and convolutions round their f32 operands. They sum in f32,
/// and all else, the weights included, stays f32. A device that has no TF32 runs it as f32.
enum class Precision : uint8_t { f32, bf16, f16, tf32 };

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
  bool operator==(const HistogramLossScale&) const = default;
};

/// What the loss is multiplied by for the backward pass, so that small gradients survive rounding
/// to f16. A number is a fixed scale.
using LossScale = std::variant<double, AutomaticLossScale, HistogramLossScale>;

namespace table {

inline Choices choices(Precision) { return {"f32", "bf16", "f16", "tf32"}; }
inline Choices choices(const LossScale&) { return {"", "auto", "histogram"}; }

void list_fields(AutomaticLossScale& x, auto field) {
  field(x.initial, "initial", "The scale to start with", {.flag = "initial-loss-scale"});
  field(x.growth_interval, "growth_interval", "Double it after so many good steps", {.minimum = 1});
}

void list_fields(HistogramLossScale& x, auto field) {
  field(x.initial, "initial", "The scale to start with", {.flag = "initial-loss-scale"});
  field(x.update_period, "update_period", "The steps between two changes", {.minimum = 1});
  field(x.bin_edge, "bin_edge", "A gradient above this share of the largest f16 is large");
  field(x.threshold, "threshold", "The share that may be large", {.flag = "bin-threshold"});
  field(x.track, "track", "Count this tensor's gradient", {.value = "TENSOR"});
}

}  // namespace table
}  // namespace taut
