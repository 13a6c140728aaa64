#pragma once

#include <cstddef>

#include "ir/graph.hpp"

namespace taut {

enum class Direction : int8_t { forward = 1, backward = -1 };

/// Prefetches a node that a pass at `position` will soon reach, and the operands of a nearer one.
/// In a large graph they lie beyond the cache, and in no order that the processor could guess. It
/// is always inlined, since GCC drops a call of a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_ahead(const Graph::Nodes& nodes, size_t position,
                                                  Direction direction = Direction::forward) {
  constexpr size_t most_in_cache = 4096;
  if (nodes.size() <= most_in_cache) return;
  const auto ahead = [&](ptrdiff_t distance) {
    const size_t at = position + distance * static_cast<ptrdiff_t>(direction);
    return at < nodes.size() ? nodes[at].get() : nullptr;
  };
  if (const Node* far = ahead(32)) {
    __builtin_prefetch(far);
    __builtin_prefetch(reinterpret_cast<const std::byte*>(far) + cache_line_bytes);
  }
  if (const Node* near = ahead(12)) {
    for (const Value operand : near->operands) __builtin_prefetch(&operand.node());
  }
}

}  // namespace taut
