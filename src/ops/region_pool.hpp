#pragma once

#include "ir/graph.hpp"

// Pooling over boxes in images, as object detectors do. How many pixels a result reads depends on
// the box, so no fixed algebra can express it.

namespace taut {

/// (x [batch, channels, height, width], boxes [n, 4], images [n]) -> [n, channels, size...]
///
/// A box is (left, top, right, bottom) in pixels of the image that its checked index names. It is
/// cut into `size` bins. No gradient goes to the boxes.
struct RegionPool {
  static constexpr std::string_view name = "region_pool";
  Ints size;
  /// Takes a bin's largest weighted pixel, rather than the sum.
  bool takes_max = false;
  /// The bilinear samples along each axis of a bin; 0 for about one per pixel. With -1, a bin takes
  /// the whole pixels that it touches.
  int64_t samples = 0;

  Fields fields() { return {{"size", &size}, {"takes_max", &takes_max}, {"samples", &samples}}; }
  TensorType infer(const TensorType& x, const TensorType& boxes, const TensorType& images) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types& in) const;
  void evaluate(const Evaluation& op) const;
};

/// (x, boxes, images, dy) -> dx
struct RegionPoolGradient {
  static constexpr std::string_view name = "region_pool_gradient";
  RegionPool pool;

  Fields fields() { return pool.fields(); }
  TensorType infer(const TensorType& x, const TensorType& boxes, const TensorType& images,
                   const TensorType& dy) const;
  void evaluate(const Evaluation& op) const;
};

}  // namespace taut
