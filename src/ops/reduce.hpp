#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace taut {

enum class Reduction : uint8_t { sum, max, min, product, log_sum_exp };
inline constexpr int reduction_count = static_cast<int>(Reduction::log_sum_exp) + 1;

/// Combines the elements along `axes`, which ascend, and stay in the result with size 1.
struct Reduce {
  Reduction kind = Reduction::sum;
  Ints axes;

  std::string_view name() const;
  Fields fields() { return {{"axes", &axes}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// The i64 index of the first largest element along `axis`, which stays with size 1. NaN counts
/// as largest.
struct ArgMax {
  static constexpr std::string_view name = "arg_max";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const TensorType& x) const;
  void evaluate(const Evaluation& op) const;
};

/// `axes` are non-negative and in any order; they stay in the result with size 1.
Value reduce(Reduction kind, Value x, Ints axes);
Value sum(Value x, const Ints& axes);
Value mean(Value x, const Ints& axes);
/// Sums x down to `shape`, which undoes a broadcast from that shape. {} sums everything.
Value sum_to(Value x, const Shape& shape);
Value arg_max(Value x, int axis);

}  // namespace taut
