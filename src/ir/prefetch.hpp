#pragma once

#include <cstddef>

#include "ir/graph.hpp"

namespace taut {

enum class Direction : int8_t { forward = 1, backward = -1 };

/// For a sweep that is at `position`: starts to load a node that it will soon reach. A large
/// graph's nodes lie scattered beyond the cache, where the processor cannot guess the next one.
inline void prefetch_ahead(const Graph::Nodes& nodes, size_t position,
                           Direction direction = Direction::forward) {
  constexpr ptrdiff_t distance = 12;
  constexpr size_t line_bytes = 64;
  position += distance * static_cast<ptrdiff_t>(direction);
  if (position >= nodes.size() || !nodes[position]) return;
  const auto* start = reinterpret_cast<const std::byte*>(nodes[position].get());
  for (size_t at = 0; at < sizeof(Node); at += line_bytes) __builtin_prefetch(start + at);
}

}  // namespace taut
