#pragma once

#include <cstdint>
#include <vector>

#include "base/small_vector.hpp"

// A Problem is one graph before its order is fixed. It has sizes and dependencies, but no ops.

namespace taut::memory {

/// Every offset, and so every buffer, starts on a cache line.
inline constexpr int64_t alignment = 64;

/// A piece of the arena. One task writes it; if none does, it is filled before the first task.
struct Buffer {
  int64_t bytes = 0;
  /// Whether the buffer is needed after the last task.
  bool is_output = false;
};

/// A task may put `write` exactly where `read` lies, if nothing needs `read` afterwards. The two
/// have the same size.
struct Reuse {
  int write;
  int read;
};

struct Task {
  /// These are buffer indices. A kernel's scratch is a buffer that it writes and nobody reads.
  SmallVector<int, 4> reads;
  SmallVector<int, 2> writes;
  SmallVector<Reuse, 2> reuses;
  /// Tasks that must come first for a reason other than a buffer.
  std::vector<int> after;
  /// An urgent task runs as soon as it can, whatever it allocates, because much else waits for it.
  bool is_urgent = false;
  /// A patient task never runs early, whatever it frees, because it recomputes a dropped value.
  bool is_patient = false;
};

struct Problem {
  std::vector<Buffer> buffers;
  /// Their order here is the planner's first guess.
  std::vector<Task> tasks;
};

}  // namespace taut::memory
