#pragma once

#include <functional>
#include <unordered_map>

#include "ir/graph.hpp"

namespace taut {

/// Of a value with spare room along one axis: how many entries count. That is so for the scan
/// outputs of a loop that may end early, and for ops such as NonZero.
struct Extent {
  /// An i64 scalar.
  Value count;
  int axis = 0;
  /// Set if the count must not be computed before the program runs: the node that decides it.
  Origin unknown_from;
};
using Extents = std::unordered_map<Value, Extent>;

/// x without any spare room, for which the count is computed now.
Value trimmed(Value x, const Extents& extents, const std::function<Tensor(Value)>& evaluate);
/// The first `count` entries along `axis`.
Tensor trimmed(const Tensor& tensor, int axis, int64_t count);

/// If y is a transpose or a cast of a value with an extent, gives it one too.
void pass_extent_to(Value y, Extents& extents);

}  // namespace taut
