#pragma once

#include <vector>

#include "memory/copies.hpp"

namespace taut::memory {

using Item = experimental::PartItem;

/// One graph, as it is compiled: once, into consecutive parts, between which its callers copy.
struct Parts {
  std::vector<Item> items;
  /// Part k holds the items from starts[k] up to starts[k + 1]. A graph with no items has no part.
  std::vector<int> starts = {0};

  int count() const { return static_cast<int>(starts.size()) - 1; }
};

/// Cuts each graph into parts, wherever any of its call sites, or their callers, copies between two
/// of its items. So a site may run several parts back to back. It runs each once, in order.
std::vector<Parts> partition(const Module& module, const Placement& placement);

}  // namespace taut::memory
