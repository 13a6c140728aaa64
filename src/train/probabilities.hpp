#pragma once

#include <optional>

#include "ir/graph.hpp"

// Many models end in the softmax or the sigmoid that a loss would otherwise apply itself.

namespace taut {

struct Probabilities {
  /// Whether they come from a sigmoid rather than a softmax.
  bool are_independent = false;
  /// Whether the tensor holds their logarithms.
  bool are_logarithms = false;
  /// Of a softmax: the axis along which they add up to 1, unless that is not just one.
  std::optional<int> axis;
  /// What the softmax or sigmoid was taken of, arranged like the tensor. It is null if the loss
  /// must read the tensor itself, as for a mean of several or one whose gradient is asked for.
  Value logits;
};

/// Nothing unless the graph shows that x holds probabilities. It looks through what moves, casts,
/// clips, quantises or averages them, and into calls and branches. It may add unused nodes.
std::optional<Probabilities> find_probabilities(Value x);

/// Looks through what does not change a number, into calls too.
Value underlying(Value x);

}  // namespace taut
