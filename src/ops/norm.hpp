#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace taut {

/// What a norm takes its mean and variance over.
enum class NormKind : uint8_t {
  /// Each line along the last axis; the scale and bias run along that axis.
  layer,
  /// Each line along the last axis, with the mean taken to be zero.
  rms,
  /// Each channel of [batch, channels, ...]; the scale and bias have one entry for each.
  batch,
};
inline constexpr int norm_kind_count = static_cast<int>(NormKind::batch) + 1;

/// (x, scale, bias) -> (y, mean, variance), with y = (x - mean) / sqrt(variance + epsilon) * scale
/// + bias. The statistics are vectors, the variance is biased, and no gradient flows from either.
struct Norm {
  NormKind kind = NormKind::layer;
  double epsilon = 1e-5;

  std::string_view name() const;
  Fields fields() { return {{"epsilon", &epsilon}}; }
  Types infer(const TensorType& x, const TensorType& scale, const TensorType& bias) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// (x, scale, mean, variance, dy) -> (dx, dscale, dbias)
struct NormGradient {
  Norm norm;

  std::string_view name() const;
  Fields fields() { return norm.fields(); }
  Types infer(const TensorType& x, const TensorType& scale, const TensorType& mean,
              const TensorType& variance, const TensorType& dy) const;
  void evaluate(const Evaluation& op) const;
};

struct Normalized {
  Value y;
  /// Autodiff treats the statistics as constants.
  Value mean, variance;
};

Normalized normalize(const Norm& norm, Value x, Value scale, Value bias);

}  // namespace taut
