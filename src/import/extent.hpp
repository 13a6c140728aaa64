#pragma once

#include <unordered_map>

#include "ir/graph.hpp"

namespace taut {

/// Of a value with spare room along one axis: how many entries count. That is so for the scan
/// outputs of a loop that may end early, and for ops such as NonZero.
struct Extent {
  /// An i64 scalar.
  Value count;
  int axis = 0;
};
using Extents = std::unordered_map<Value, Extent>;

/// The first `count` entries along `axis`.
Tensor trimmed(const Tensor& tensor, int axis, int64_t count);

/// If y is a transpose or a cast of a value with an extent, gives it one too.
void pass_extent_to(Value y, Extents& extents);

}  // namespace taut
