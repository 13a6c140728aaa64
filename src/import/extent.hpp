#pragma once

#include <unordered_map>

#include "ir/graph.hpp"

namespace taut {

/// The valid length of a value that has spare room along one axis. The scan outputs of a loop that
/// may end early have one, and so do the results of ops such as NonZero.
struct Extent {
  /// The number of valid entries, as an i64 scalar.
  Value count;
  int axis = 0;
};
using Extents = std::unordered_map<Value, Extent>;

/// Returns the first `count` entries along `axis`.
Tensor trimmed(const Tensor& tensor, int axis, int64_t count);

/// If y is a transpose or a cast of a value with an extent, gives it one too.
void pass_extent_to(Value y, Extents& extents);

}  // namespace taut
