#pragma once

#include <cmath>

#include "ir/graph.hpp"

namespace taut {

/// The determinants of square matrices: [..., n, n] -> [...].
struct Determinant {
  static constexpr std::string_view name = "determinant";

  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types& in) const { return std::pow(in[0].shape.back(), 3); }
  void evaluate(const Evaluation& op) const;
};

/// The derivative of each matrix's determinant, also where the matrix has no inverse.
struct Cofactors {
  static constexpr std::string_view name = "cofactors";

  TensorType infer(const TensorType& x) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
