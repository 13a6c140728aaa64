#pragma once

#include <cstdint>
#include <vector>

#include "base/small_vector.hpp"

// One graph before its order is fixed: sizes and dependencies, and nothing about ops.

namespace taut::memory {

/// Every offset, and so every buffer, starts on a cache line.
inline constexpr int64_t alignment = 64;

/// A piece of the arena. One task writes it; if none does, it is filled before the first task.
struct Buffer {
  int64_t bytes = 0;
  /// Needed after the last task.
  bool is_output = false;
};

/// A task may put `write` exactly where `read` lies, if nothing needs `read` afterwards. The two
/// have the same size.
struct Reuse {
  int write;
  int read;
};

struct Task {
  /// Buffers. A kernel's scratch is one that it writes and nobody reads.
  SmallVector<int, 4> reads;
  SmallVector<int, 2> writes;
  SmallVector<Reuse, 2> reuses;
  /// Tasks that must come first for a reason other than a buffer.
  std::vector<int> after;
  /// It runs as soon as it can, whatever it allocates, because much else waits for it.
  bool is_urgent = false;
  /// It keeps its turn whatever it frees, because it makes again what was dropped on purpose.
  bool is_patient = false;
};

struct Problem {
  std::vector<Buffer> buffers;
  /// Their order here is the planner's first guess.
  std::vector<Task> tasks;
};

}  // namespace taut::memory
