#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "memory/module.hpp"

namespace taut::memory {

/// The moment at which most of a graph's own tensors are live, with those of what it then calls.
/// The inputs and outputs of a called graph are its caller's.
struct Peak {
  int64_t bytes = 0;
  /// The names and bytes of the few largest, descending.
  std::vector<std::pair<std::string, int64_t>> holders;
};

/// Returns a name for the tensor, for people to read.
std::string describe(const Variable& tensor, const Operation& writer);

/// Returns the peak of each graph.
std::vector<Peak> find_peaks(const Module& module);

}  // namespace taut::memory
