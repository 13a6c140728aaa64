#pragma once

#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {

/// Cuts an axis into parts of these sizes.
inline Values split(Value x, int axis, const Ints& sizes) {
  const int64_t total = x.shape()[axis];
  part_count(std::ssize(sizes));
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(slice_axis(x, axis, start, size));
    start += size;
  }
  require(start == total && parts.size() == sizes.size(), "the sizes {} do not split {} entries",
          to_string(sizes), total);
  return parts;
}

/// Cuts the last axis into `count` equal parts.
inline Values split_last(Value x, int64_t count) {
  return split(x, x.rank() - 1, Ints(count, x.shape().back() / count));
}

}  // namespace taut
