#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace taut {

/// Values of the forward pass that the backward pass computes again, whether or not a budget asks
/// for that.
struct Recompute {
  enum class Mode : uint8_t {
    /// Only `tensors`.
    marked,
    /// The results of norms, and of the activations that follow them.
    norms,
    /// All but about the square root of their number, evenly spaced.
    standard,
    /// All but `keep`, which decides how much is saved.
    all,
  };

  Mode mode = Mode::marked;
  /// Globs of tensors that are computed again in any mode, and of those that never are.
  std::vector<std::string> tensors;
  std::vector<std::string> keep;
};

}  // namespace taut
