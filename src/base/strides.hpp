#pragma once

#include <cstdint>

#include "base/types.hpp"

namespace taut {

/// The strides are counted in elements.
Ints row_major_strides(const Shape& shape);

/// A shape seen as [outer, size, inner] around one of its axes.
struct AroundAxis {
  int64_t outer = 1, size = 1, inner = 1;

  AroundAxis(const Shape& shape, int axis);
  int64_t at(int64_t outer_index, int64_t index, int64_t inner_index) const {
    return (outer_index * size + index) * inner + inner_index;
  }
  /// Returns the offset of element `index` in one of the outer * inner lines along the axis.
  int64_t along(int64_t line, int64_t index) const { return at(line / inner, index, line % inner); }
};

/// Calls visit(i, offset) for each element of `shape` in row-major order, where i counts the
/// elements and offset is `base` plus the element's index times `strides`.
template <class Visit>
void for_each_offset(const Shape& shape, const Ints& strides, int64_t base, Visit visit) {
  const int64_t count = element_count(shape);
  Ints index(shape.size());
  for (int64_t i = 0, offset = base; i < count; ++i) {
    visit(i, offset);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace taut
