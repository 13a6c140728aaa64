#pragma once

#include "ir/graph.hpp"

namespace taut {

/// The discrete Fourier transform of complex vectors [..., n, 2], real part first. Neither
/// direction divides by n, so each is the other's adjoint.
struct Fourier {
  static constexpr std::string_view name = "fourier";
  bool is_inverse = false;

  Fields fields() { return {{"is_inverse", &is_inverse}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
