#pragma once

#include <vector>

#include "memory/module.hpp"

namespace taut::memory {

/// Decides which copies at a call can be avoided by sharing the caller's memory.
class Sharing {
 public:
  explicit Sharing(const Module& module);

  /// Returns for each tensor of the callee the caller's tensor that may stand for it here, or -1.
  ///
  ///  - An input that nobody changes is shared. So is one that the callee changes, if it is passed
  ///    once, and is declared modified or is dead after the call.
  ///  - An output is shared with the first result that it feeds, unless it is also an input.
  ///  - A loop's carried output is shared with its result.
  std::vector<int> stand_ins(int graph, int op, int callee) const;

 private:
  struct Facts {
    /// Says for each tensor whether the graph writes it.
    std::vector<bool> is_written;
    /// The last op that reads it; past the end for one that crosses the graph's boundary.
    std::vector<int> last_reader;
  };

  const Module& module_;
  std::vector<Facts> facts_;
};

}  // namespace taut::memory
