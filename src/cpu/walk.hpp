#pragma once

#include <algorithm>
#include <cstdint>

#include "base/types.hpp"

namespace taut::cpu {

/// A row-major walk over a shape, in two sets of strides at once. Axes of size 1 are dropped, and
/// neighbours that both sets space evenly are joined. At least one axis is left.
struct Walk {
  struct Axis {
    int64_t size;
    int64_t first;
    int64_t second;
  };
  struct Offsets {
    int64_t first = 0;
    int64_t second = 0;
  };

  Walk(const Shape& shape, const Ints& first, const Ints& second);
  Walk(const Shape& shape, const Ints& strides) : Walk(shape, strides, strides) {}

  int64_t size() const;
  const Axis& inner() const { return axes.back(); }

  Offsets offsets(int64_t element) const {
    Offsets at;
    for (auto axis = axes.rbegin(); element > 0; element /= axis->size, ++axis) {
      at.first += element % axis->size * axis->first;
      at.second += element % axis->size * axis->second;
    }
    return at;
  }

  /// Calls visit(element, offsets, count) for each stretch of the inner axis in [begin, end).
  template <class Visit>
  void for_each_run(int64_t begin, int64_t end, const Visit& visit) const {
    const Axis& row = inner();
    const Axis rows = axes.size() > 1 ? axes.end()[-2] : Axis{1, 0, 0};
    // Dividing is slow, so it is done once for each plane of the two inner axes.
    while (begin < end) {
      Offsets at = offsets(begin);
      int64_t column = begin % row.size;
      for (int64_t i = begin / row.size % rows.size; i < rows.size && begin < end; ++i) {
        const int64_t count = std::min(row.size - column, end - begin);
        visit(begin, at, count);
        begin += count;
        at.first += rows.first - column * row.first;
        at.second += rows.second - column * row.second;
        column = 0;
      }
    }
  }

  std::vector<Axis> axes;
};

}  // namespace taut::cpu
