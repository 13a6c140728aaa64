#pragma once

#include <cstdint>

#include "import/lowering.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

// Pieces that the lowerings of several families share.

namespace taut {

/// An op that is one elementwise primitive.
template <Function function>
Values unary(const OnnxNode& node) {
  return {elementwise(function, {node.input(0)})};
}

/// An op that is a formula of its only input.
template <Value (*formula)(Value)>
Values apply(const OnnxNode& node) {
  return {formula(node.input(0))};
}

/// 16-bit floats as f32, for a formula whose intermediate values would overflow or cancel.
inline Value widen(Value x) {
  return x.dtype() == DType::f16 || x.dtype() == DType::bf16 ? cast(x, DType::f32) : x;
}

inline Value constant_list(Graph& graph, const Ints& values) {
  return constant(graph, Tensor({std::ssize(values)}, values));
}

/// first, first + 1, ..., rank - 1
inline Ints axes_from(int first, Value x) {
  const Ints all = indices_up_to(x.rank());
  return {all.begin() + first, all.end()};
}

/// The matrix whose rows run over the axes before `axis`.
inline Value flatten(Value x, int axis) {
  const auto middle = x.shape().begin() + axis;
  return reshape(
      x, {element_count({x.shape().begin(), middle}), element_count({middle, x.shape().end()})});
}

/// Shapes a vector so that it broadcasts along one axis of x.
inline Value along_axis(Value vector, Value x, int axis) {
  Shape shape(x.rank() - axis, 1);
  shape[0] = vector.size();
  return reshape(vector, shape);
}

/// Each element's index along `axis`, ready to broadcast against x. It is f32 where that is exact,
/// so that comparisons run in vector loops.
inline Value positions(Value x, int axis) {
  const int64_t size = x.shape()[axis];
  const Tensor indices =
      cast(Tensor({size}, indices_up_to(size)), size <= (1 << 24) ? DType::f32 : DType::f64);
  return along_axis(constant(x.graph(), indices), x, axis);
}

/// (sum |x|^p)^(1/p), where `total` takes the sum. As in PyTorch, its gradient at zero is zero.
template <class Total>
Value p_norm(Value x, int64_t p, Total total) {
  require(p >= 1, "p must be positive, but is {}", p);
  if (p == 1) return total(abs(x));
  const auto exponent = static_cast<double>(p);
  const Value powers = total(p == 2 ? x * x : pow(abs(x), exponent));
  const Value is_zero = equal(powers, 0), nonzero = select(is_zero, 1, powers);
  return select(is_zero, 0, p == 2 ? sqrt(nonzero) : pow(nonzero, 1 / exponent));
}

inline Value p_norm(Value x, int64_t p, const Ints& axes) {
  return p_norm(x, p, [&](Value powers) { return sum(powers, axes); });
}

}  // namespace taut
