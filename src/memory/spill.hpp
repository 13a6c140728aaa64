#pragma once

#include <cstdint>
#include <vector>

#include "memory/module.hpp"

namespace taut::memory {

/// Smaller tensors are not worth a system call.
inline constexpr int64_t smallest_spill = 1024;

/// Where a tensor lies while it is out of memory.
struct Home {
  /// The number of an external tensor, or -1 for the file that serves one run.
  int external = -1;
  int64_t offset = 0;
};

/// Transfers are carried out in the order in which they start.
struct Transfer {
  Home home;
  int64_t bytes = 0;
  bool is_store = false;
};

struct Spills {
  std::vector<Transfer> transfers;
  /// The size of the file that serves one run.
  int64_t file_bytes = 0;
  /// The bytes that one run loads and stores.
  int64_t moved_bytes = 0;
};

struct SpillRequest {
  /// Says for each external tensor whether it lies in a file. Such a tensor is loaded into the
  /// arena where it is read, and stored after its last change.
  std::vector<bool> is_offloaded;
  /// The most live bytes. A program goes above it only where one op needs more.
  int64_t limit = 0;
  /// The number of micro-batches, if the main graph's only loop is over those. That loop's operands
  /// can stay in the file, for its body to fetch. Any other op has all of its own in memory.
  int64_t micro_batches = 0;
};

/// Adds the ops that move tensors to and from files. Each stay in memory is a tensor of its own.
///
/// Expects: no call has modified inputs. No pass that moves or deletes ops may follow.
Spills spill(Module& module, const SpillRequest& request);

}  // namespace taut::memory
