#pragma once

#include "ir/graph.hpp"

namespace taut {

/// An identity that only autodiff cares about. No rewrite looks through it, so a gradient can be
/// asked for at this very value.
struct Marker {
  static constexpr std::string_view name = "marker";
  bool stops_gradient = false;

  Fields fields() { return {{"stops_gradient", &stops_gradient}}; }
  TensorType infer(const TensorType& x) const { return x; }
  Op inverse(const TensorType&) const { return Op(*this); }
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (value, stand_in) -> value, whose gradient goes to the stand-in: the straight-through estimator
/// for something that was rounded.
struct StraightThrough {
  static constexpr std::string_view name = "straight_through";

  TensorType infer(const TensorType& value, const TensorType& stand_in) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Returns x, which autodiff then treats as a constant.
Value stop_gradient(Value x);
/// Returns x as a value that no rewrite removes before autodiff, so its gradient can be fetched.
Value watch(Value x);

}  // namespace taut
