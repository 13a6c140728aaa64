#pragma once

#include <optional>

#include "ir/graph.hpp"

// Many models end in the softmax or the sigmoid that a loss would otherwise apply itself.

namespace taut {

struct Probabilities {
  /// Whether the graph proves that the values lie in [0, 1]. If not, they are made of probabilities
  /// in a way that may leave that range, such as a cubic interpolation or a product with an input.
  bool are_proven = false;
  /// Whether they come from a sigmoid rather than a softmax.
  bool are_independent = false;
  /// Whether the tensor holds their logarithms.
  bool are_logarithms = false;
  bool add_up_to_one = false;
  /// The axis along which they add up to one, if there is a single such axis.
  std::optional<int> axis;
  /// What the softmax or sigmoid was taken of, arranged like the tensor. It is null if the loss
  /// must read the tensor itself, as for a mean of several or one whose gradient is asked for.
  Value logits;
};

/// Returns nothing unless x is made of the results of a softmax or a sigmoid, and has not become
/// logits again. It follows bounds and sums through the graph, and into calls and branches. It may
/// add unused nodes.
std::optional<Probabilities> find_probabilities(Value x);

}  // namespace taut
