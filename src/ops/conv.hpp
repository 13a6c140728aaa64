#pragma once

#include "ir/graph.hpp"
#include "ops/window.hpp"

// A convolution ties three tensors together:
//
//   x [batch, in, spatial...]   w [out, in / groups, window...]   y [batch, out, positions...]
//
// Each primitive computes one of them from the other two, and is linear in both; so the gradients
// of each are the other two.

namespace taut {

/// (x, w) -> y
struct Conv {
  static constexpr std::string_view name = "conv";
  Window window;
  int64_t groups = 1;

  Fields fields() { return window.fields({{"groups", &groups}}); }
  TensorType infer(const TensorType& x, const TensorType& w) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types& in) const {
    return window.area() * static_cast<double>(in[1].shape[1]);
  }
  void evaluate(const Evaluation& op) const;
};

/// (y, w) -> x: the transposed convolution. Strides leave the `shape` of x open, so it is given.
struct ConvInputGradient {
  static constexpr std::string_view name = "conv_input_gradient";
  Conv conv;
  Shape shape;

  Fields fields() { return conv.window.fields({{"groups", &conv.groups}, {"shape", &shape}}); }
  TensorType infer(const TensorType& y, const TensorType& w) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types& in) const {
    return conv.window.area() * static_cast<double>(in[1].shape[0]) /
           static_cast<double>(conv.groups);
  }
  void evaluate(const Evaluation& op) const;
};

/// (x, y) -> w
struct ConvWeightGradient {
  static constexpr std::string_view name = "conv_weight_gradient";
  Conv conv;

  Fields fields() { return conv.fields(); }
  TensorType infer(const TensorType& x, const TensorType& y) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

Value convolve(const Conv& conv, Value x, Value w);
Value conv_input_gradient(const Conv& conv, Value y, Value w, const Shape& x_shape);
Value conv_weight_gradient(const Conv& conv, Value x, Value y);

}  // namespace taut
