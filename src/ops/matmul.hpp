#pragma once

#include "ir/graph.hpp"

namespace taut {

/// [..., m, k] x [..., k, n] -> [..., m, n], where both operands have the same leading axes.
struct MatMul {
  static constexpr std::string_view name = "matmul";

  TensorType infer(const TensorType& a, const TensorType& b) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types& in) const { return static_cast<double>(in[0].shape.back()); }
  void evaluate(const Evaluation& op) const;
};

/// NumPy's matmul: either operand may be a vector, and leading axes are broadcast.
Value matmul(Value a, Value b);

}  // namespace taut
