#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "memory/module.hpp"
#include "memory/parts.hpp"

namespace taut::memory {

/// An offset into one of a graph's areas.
struct Address {
  int area = -1;
  int64_t offset = 0;
};

/// Memory that a graph is lent by whoever runs it: one area for each input and output, and one for
/// each set of its other tensors that live through the same parts. The main graph has the arena as
/// area 0, and then one for each external tensor.
struct Area {
  int64_t bytes = 0;
  /// The parts that need it; none if `last_part` is -1.
  int first_part = 0;
  int last_part = -1;
};

/// Where one site puts the areas of one callee.
struct Frame {
  /// The caller's address for each of the callee's areas. An unused one has the area -1.
  std::vector<Address> bindings;
  /// By the callee's area: whether it is bound to the caller's own tensor, so that copies between
  /// the two vanish.
  std::vector<bool> is_shared;
};

struct GraphLayout {
  std::vector<Area> areas;
  /// The address of each tensor. An unused one has the area -1.
  std::vector<Address> addresses;
  /// Each op has one frame for each of its callees.
  std::vector<std::vector<Frame>> frames;
  /// By item: the addresses, and how many bytes at each, that nothing needs after it.
  std::vector<SmallVector<std::pair<Address, int64_t>, 1>> deaths;
};

struct Layout {
  std::vector<GraphLayout> graphs;
  /// Whether a carried value passes to the next trip by swapping two areas rather than by a copy.
  bool swaps_carried = true;
  /// The arena's live bytes at their peak.
  int64_t lower_bound_bytes = 0;

  int64_t arena_bytes() const { return graphs[0].areas[0].bytes; }
};

/// Gives every tensor a place. Each graph is planned once, callees first: to its caller it is just
/// its areas, each of which is live from the first item that needs it to the last. With `share`, an
/// input or output is bound to the caller's tensor wherever nobody can tell the difference.
Layout plan_memory(const Module& module, const std::vector<Parts>& parts, bool share);

}  // namespace taut::memory
