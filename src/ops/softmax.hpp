#pragma once

#include "ir/graph.hpp"

namespace taut {

/// y = exp(x) / sum(exp(x)) along `axis`.
struct Softmax {
  /// Which lines give zeros rather than NaN: those that are all -inf, or any.
  enum class Guard : uint8_t { none, masked, any };

  int axis = 0;
  Guard guard = Guard::none;

  std::string_view name() const {
    return guard == Guard::none     ? "softmax"
           : guard == Guard::masked ? "masked_softmax"
                                    : "guarded_softmax";
  }
  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (y, dy) -> y * (dy - sum(dy * y)). It uses y rather than x, so x can be overwritten.
/// A line whose dy is all zeros gives zeros even if y is NaN: the model has masked it out.
struct SoftmaxGradient {
  static constexpr std::string_view name = "softmax_gradient";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& y, const TensorType& dy) const;
  void evaluate(const Evaluation& op) const;
};

Value softmax(Value x, int axis);
Value log_softmax(Value x, int axis);

}  // namespace taut
