#pragma once

#include "ir/graph.hpp"

// Indices are i64 and in range: whatever comes from a user goes through check_index first.

namespace taut {

/// Replaces `axis` of x by the axes of the indices, picking whole slices.
struct Gather {
  static constexpr std::string_view name = "gather";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x, const TensorType& indices) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// x, with each update added where Gather would have read it. Repeated indices add up.
struct ScatterAdd {
  static constexpr std::string_view name = "scatter_add";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x, const TensorType& indices, const TensorType& updates) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Picks single elements along `axis`. The indices are shaped like x but for that axis.
struct GatherElements {
  static constexpr std::string_view name = "gather_elements";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x, const TensorType& indices) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// x, with each update added where GatherElements would have read it.
struct ScatterAddElements {
  static constexpr std::string_view name = "scatter_add_elements";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x, const TensorType& indices, const TensorType& updates) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Says how a scatter combines an element with its updates. With `replace`, the last one wins.
enum class Combine : uint8_t { replace, product, max, min };
inline constexpr int combine_count = static_cast<int>(Combine::min) + 1;

/// Works like ScatterAdd along axis 0, but combines in another way than by adding.
struct Scatter {
  Combine combine = Combine::replace;

  std::string_view name() const;
  TensorType infer(const TensorType& x, const TensorType& indices, const TensorType& updates) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

Value scatter(Combine combine, Value x, Value indices, Value updates);
Value gather(Value x, Value indices, int axis);
Value scatter_add(Value x, Value indices, Value updates, int axis);
Value gather_elements(Value x, Value indices, int axis);
Value scatter_add_elements(Value x, Value indices, Value updates, int axis);

}  // namespace taut
