#pragma once

#include <cstdint>
#include <vector>

#include "memory/module.hpp"

namespace taut::memory {

/// One stretch of the global schedule, as one graph sees it.
struct ScheduleEntry {
  enum class Kind : uint8_t {
    /// A kernel; or a whole branch or loop, whose copies are always on enter and exit.
    op,
    // The remaining kinds belong to a call.
    enter,
    exit,
    copy_input,
    copy_output,
    copy_modified,
    /// The callee's own entries from `index` up to `end`.
    segment,
  };

  Kind kind = Kind::op;
  int op = 0;
  /// For a copy, this is the index of the callee's input or output.
  int index = 0;
  int end = 0;
};

/// Holds the entries of each graph. The list is empty for a graph that is never used.
using Placement = std::vector<std::vector<ScheduleEntry>>;

/// Decides where each call's copies go among its callee's entries. Replacing each segment by those
/// entries, recursively, gives the global schedule; but each graph is analysed only once.
///
/// Just in time:
///  - an input is copied before the first entry that uses it, ahead of the inner copies that it
///    feeds; one that nothing uses is never copied;
///  - an output or a modified input is copied after the last entry that writes it, or after the
///    first op if none does; outputs go first;
///  - nothing moves into a branch or a loop, and all inputs are copied before it;
///  - an input is copied early if it is about to be copied out, or its source is about to be
///    overwritten by a modified input, as in f(a, a).
Placement place_copies(const Module& module, CopyStrategy strategy);

}  // namespace taut::memory
