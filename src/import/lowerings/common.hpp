#pragma once

#include <cmath>
#include <cstdint>

#include "import/lowering.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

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

/// Casts integers to f64, for an op that takes them but is defined on real numbers.
inline Value as_real(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::f64); }

/// Converts a size to a double, for use in a formula.
inline double real(int64_t number) { return static_cast<double>(number); }

inline Value constant_list(Graph& graph, const Ints& values) {
  return constant(graph, Tensor({std::ssize(values)}, values));
}

inline Value constant_reals(Graph& graph, const TensorType& type,
                            const std::vector<double>& values) {
  return constant(graph, cast(Tensor(type.shape, values), type.dtype));
}

/// The type in which to count up to `most`: f32 where that is exact, since it has vector loops.
inline DType counting_type(int64_t most) { return most <= (1 << 24) ? DType::f32 : DType::f64; }

/// Repeats each entry of an axis `times` times in a row.
inline Value repeat_each(Value x, int axis, int64_t times) {
  if (times == 1) return x;
  const Shape shape = with_size(x.shape(), axis, element_count({x.shape()[axis], times}));
  return reshape(broadcast_to(unsqueeze(x, axis + 1), with_axis(x.shape(), axis + 1, times)),
                 shape);
}

/// Casts whole floating-point numbers to an integer type, and clamps them to its range.
inline Value saturate(Value x, DType to) {
  const double span = std::ldexp(1, static_cast<int>(8 * size_of(to)));
  const double lowest = is_unsigned(to) ? 0 : -span / 2;
  return cast(clamp(x, lowest, lowest + span - 1), to);
}

/// first, first + 1, ..., rank - 1
inline Ints axes_from(int first, Value x) {
  const Ints all = indices_up_to(x.rank());
  return {all.begin() + first, all.end()};
}

/// Reshapes x to a matrix whose rows run over the axes before `axis`.
inline Value flatten(Value x, int axis) {
  return reshape(
      x, {element_count(part_of(x.shape(), 0, axis)), element_count(part_of(x.shape(), axis))});
}

/// Shapes a vector so that it broadcasts along one axis of x.
inline Value along_axis(Value vector, Value x, int axis) {
  Shape shape(x.rank() - axis, 1);
  shape[0] = vector.size();
  return reshape(vector, shape);
}

/// Each element's index along `axis`, ready to broadcast against x.
inline Value positions(Value x, int axis) {
  const int64_t size = x.shape()[axis];
  return along_axis(iota(x.graph(), size, counting_type(size)), x, axis);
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
