#pragma once

#include "ir/graph.hpp"
#include "ops/window.hpp"

// Pooling over x [batch, channels, spatial...]. Padding takes no part in a result.

namespace taut {

/// The largest element of each window.
struct MaxPool {
  static constexpr std::string_view name = "max_pool";
  Window window;

  Fields fields() { return window.fields(); }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types&) const { return window.area(); }
  void evaluate(const Evaluation& op) const;
};

/// Where in x the first largest element of each window lies, counted in row-major order.
struct MaxPoolIndices {
  static constexpr std::string_view name = "max_pool_indices";
  Window window;

  Fields fields() { return window.fields(); }
  TensorType infer(const TensorType& x) const;
  double terms(const Types&) const { return window.area(); }
  void evaluate(const Evaluation& op) const;
};

/// (x, dy) -> dx: each window's gradient goes to its first largest element.
struct MaxPoolGradient {
  static constexpr std::string_view name = "max_pool_gradient";
  Window window;

  Fields fields() { return window.fields(); }
  TensorType infer(const TensorType& x, const TensorType& dy) const;
  double terms(const Types&) const { return window.area(); }
  void evaluate(const Evaluation& op) const;
};

/// The sum of each window. An average divides it by a constant.
struct SumPool {
  static constexpr std::string_view name = "sum_pool";
  Window window;

  Fields fields() { return window.fields(); }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  double terms(const Types&) const { return window.area(); }
  void evaluate(const Evaluation& op) const;
};

/// dy -> dx, of the given `shape`.
struct SumPoolGradient {
  static constexpr std::string_view name = "sum_pool_gradient";
  Window window;
  Shape shape;

  Fields fields() { return window.fields({{"shape", &shape}}); }
  TensorType infer(const TensorType& dy) const;
  double terms(const Types&) const { return window.area(); }
  void evaluate(const Evaluation& op) const;
};

Value max_pool(Value x, const Window& window);
Value sum_pool(Value x, const Window& window);

}  // namespace taut
