#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "taut/table.hpp"

namespace taut {

/// Values of the forward pass that the backward pass computes again, whether or not a budget asks
/// for that.
struct Recompute {
  enum class Mode : uint8_t {
    /// Only the values that `tensors` names are computed again.
    marked,
    /// The results of norms, and of the activations that follow them.
    norms,
    /// All but about the square root of their number, evenly spaced.
    standard,
    /// All values but `keep`, which therefore decides how much memory is saved.
    all,
  };

  Mode mode = Mode::marked;
  std::vector<std::string> tensors;
  std::vector<std::string> keep;
};

namespace table {

inline Choices choices(Recompute::Mode) { return {"marked", "norms", "standard", "all"}; }

void list_fields(Recompute& x, auto field) {
  field(x.mode, "mode", "What the backward pass computes again", {.flag = "recompute"});
  field(x.tensors, "tensors", "Compute these tensors again in any mode",
        {.flag = "recompute-tensor", .value = "GLOB"});
  field(x.keep, "keep", "Never compute these again", {.flag = "keep-tensor", .value = "GLOB"});
}

}  // namespace table
}  // namespace taut
