#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// The numbers in an update that may change from step to step. The host works them out in f64.
enum class Factor : uint8_t {
  /// What the raw gradient is multiplied by.
  gradient,
  loss_scale,
  /// Weight decay: into the gradient, as a factor on the weight, or into Lamb's direction.
  penalty,
  shrink,
  decay,
  /// A running average is keep * old + take * new.
  keep1,
  take1,
  keep2,
  take2,
  /// State starts as zeros, so the first step adds what it should have held.
  start,
  momentum,
  velocity_scale,
  correction,
  eps,
  max_weight_norm,
  rate,
};
inline constexpr int factor_count = static_cast<int>(Factor::rate) + 1;

/// The scalars in an update that are computed from whole tensors.
/// Clipping multiplies twice by the root of its factor, which itself may be too small for f32.
enum class Measure : uint8_t { clip_root, trust_ratio, is_finite };

/// Where a formula lets clipping act.
enum class ClipPoint : uint8_t { nowhere, gradient, as_popart };

/// Traces an optimizer's formula for one element. The formula reads and sets scalars here, and the
/// passes over memory are then cut from the traced graph.
class Element {
 public:
  enum class Tensor : uint8_t { weight, gradient };
  /// What an input stands for. A piece of state goes by the prefix of its name.
  using Source = std::variant<Tensor, std::string_view, Factor, Measure>;

  /// One pass over memory.
  struct Pass {
    Region body;
    std::vector<Source> operands;
  };

  Element(DType dtype, ClipPoint clip_point) : dtype_(dtype), clip_point_(clip_point) {}

  /// Returns the value before the update.
  Value operator[](const Source& source);
  Value weight() { return (*this)[Tensor::weight]; }
  DType dtype() const { return dtype_; }
  /// Sets the target's new value, and returns it.
  Value set(const Source& target, Value value);

  bool clips_at(ClipPoint point) const { return point == clip_point_; }
  /// Returns x, which is clipped if `point` is this update's clip point.
  Value clip(ClipPoint point, Value x);
  /// Returns the trust ratio by which LAMB multiplies this direction.
  Value trust_ratio(Value direction);

  /// Returns the targets that were set, in the order of the update's results.
  const std::vector<Source>& targets() const { return targets_; }
  /// Returns the update pass. With `may_skip`, it changes nothing unless Measure::is_finite.
  Pass update(bool may_skip);
  /// Returns the pass that squares the clipped value, or else the gradient. Squares are f64, so
  /// that no finite f32 overflows.
  Pass square_for_norm();
  /// Returns the pass that squares the weight and its direction. It is empty without a trust ratio.
  Pass squares_for_trust();

 private:
  Pass cut(const Values& results);

  DType dtype_;
  ClipPoint clip_point_;
  Graph graph_;
  std::map<Source, Value> inputs_;
  std::vector<Source> targets_;
  Values results_;
  Value measured_, direction_;
};

/// The weight as decay and norms see it. An infinite one, as in an additive mask, counts as 0, or
/// it would make NaN of itself and its neighbours.
Value finite_part(Value weight);

}  // namespace taut
