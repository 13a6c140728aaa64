#pragma once

#include "ir/graph.hpp"

// Primitives that only move elements. The first four are views: they cost nothing where a kernel
// can follow strides.

namespace taut {

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Shape shape;

  Fields fields() { return {{"shape", &shape}}; }
  TensorType infer(const TensorType& x) const;
  Op inverse(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Axis i of the result is axis perm[i] of the operand.
struct Transpose {
  static constexpr std::string_view name = "transpose";
  Ints perm;

  Fields fields() { return {{"perm", &perm}}; }
  TensorType infer(const TensorType& x) const;
  Op inverse(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Adds leading axes and stretches axes of size 1, as NumPy does.
struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  Shape shape;

  Fields fields() { return {{"shape", &shape}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  /// The strides that read the result from an operand with this shape and these strides.
  Ints strides(const Shape& operand, const Ints& operand_strides) const;
};

/// Elements of a larger tensor: along each axis, start, start + step, ... Steps may be negative.
struct Box {
  Ints starts;
  Ints steps;

  /// Returns the box that starts at the first element and has steps of 1.
  static Box from_origin(int rank) { return {Ints(rank, 0), Ints(rank, 1)}; }

  /// These give the box's offset and strides in a tensor that has `whole_strides`.
  int64_t offset(const Ints& whole_strides) const;
  Ints strides(const Ints& whole_strides) const;
};

/// The elements in `box`, which has the result's `shape`.
struct Slice {
  static constexpr std::string_view name = "slice";
  Box box;
  Shape shape;

  Fields fields() { return {{"starts", &box.starts}, {"steps", &box.steps}, {"shape", &shape}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

/// Zeros of `shape`, with the operand in `box`: the adjoint of Slice.
struct Pad {
  static constexpr std::string_view name = "pad";
  Box box;
  Shape shape;

  Fields fields() { return {{"starts", &box.starts}, {"steps", &box.steps}, {"shape", &shape}}; }
  TensorType infer(const TensorType& x) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

struct Concat {
  static constexpr std::string_view name = "concat";
  int axis = 0;

  Fields fields() { return {{"axis", &axis}}; }
  TensorType infer(const Types& parts) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;
};

bool is_view(const Op& op);
/// Returns the value that x is a view of, or else x.
Value under_views(Value x);

// Each of these returns its operand when there is nothing to do.
Value reshape(Value x, const Shape& shape);
Value transpose(Value x, const Ints& perm);
/// Swaps the last two axes.
Value transpose_matrices(Value x);
/// Moves one axis, and keeps the order of the others.
Value move_axis(Value x, int from, int to);
Value broadcast_to(Value x, const Shape& shape);
Value slice(Value x, const Box& box, const Shape& shape);
Value slice_axis(Value x, int axis, int64_t start, int64_t count);
/// Returns entry `index` of an axis, without that axis.
Value pick(Value x, int axis, int64_t index);
Value flip(Value x, int axis);
/// Inserts an axis of size 1.
Value unsqueeze(Value x, int axis);
Value pad(Value x, const Box& box, const Shape& shape);
/// Cuts or zero-pads an axis to `size`, after putting `before` zeros in front.
Value fit_axis(Value x, int axis, int64_t size, int64_t before = 0);
Value concat(const Values& parts, int axis);
/// Joins values of one type along a new axis.
Value stack(Values parts, int axis = 0);

Shape with_axis(Shape shape, int axis, int64_t size);
Shape without_axis(Shape shape, int axis);
/// Returns the shape with another size along an axis that it has.
Shape with_size(Shape shape, int axis, int64_t size);
/// Returns the sizes of the axes from `first` up to `end`.
Shape part_of(const Shape& shape, int first, int end = INT32_MAX);
Shape joined(Shape head, const Shape& tail);
/// The shape that both broadcast to.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace taut
