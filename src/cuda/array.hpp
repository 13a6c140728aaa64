#pragma once

#include <cstdint>

#include "backend/layout.hpp"

namespace taut::cuda {

/// An address, given by one of those that a kernel is called with.
struct Place {
  /// A workspace is a part of the scratch that only the next few launches use.
  enum class Kind : uint8_t { operand, result, scratch, workspace };

  Kind kind = Kind::scratch;
  size_t index = 0;
  int64_t offset = 0;
};

/// A tensor that a kernel reads or writes.
struct Array {
  Place place;
  DType dtype = DType::f32;
  Shape shape;
  Ints strides;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }

  /// Returns nothing for a reshape that the strides do not allow.
  std::optional<Array> view(const Op& op) const;
  /// The strides must allow it.
  Array reshaped(const Shape& to) const;
  Array broadcast(const Shape& to) const;
  /// Swaps the last two axes.
  Array transposed() const;
  Array slice(int axis, int64_t first, int64_t count) const;
  /// Returns entry `index` of the first axis, without that axis.
  Array pick(int64_t index) const;
  /// Returns the same memory as unsigned integers, so that all types of a size share their code.
  Array as_bits() const;
};

using Arrays = std::vector<Array>;

std::vector<Ints> strides_of(const Arrays& arrays);
/// Returns strides that are `stride` along one axis, and 0 along the others. With a stride of 1,
/// an element's offset is its coordinate.
Ints along(int rank, int axis, int64_t stride = 1);

}  // namespace taut::cuda
