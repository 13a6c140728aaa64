#pragma once

#include "ir/graph.hpp"

namespace taut {

/// What a back end estimates a node's time from, before any layout is known.
struct Traffic {
  /// The operands are taken to be row-major.
  std::vector<Ints> strides;
  /// The bytes that the node reads and writes.
  int64_t bytes = 0;
};

Traffic traffic_of(const Node& node);

}  // namespace taut
