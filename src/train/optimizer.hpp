#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "taut/optimizer.hpp"

namespace taut {

/// Throws InputError for an argument that is out of range.
void validate(const Optimizer& optimizer);

struct TrainedWeight {
  /// A graph input.
  Value weight;
  Value gradient;
};

/// Adds the optimizer's state as inputs, which start at zero, and updates for it and the weights.
/// Each weight's update is one Map, and so one pass over memory.
void add_optimizer(Graph& graph, const Optimizer& optimizer,
                   const std::vector<TrainedWeight>& weights);

}  // namespace taut
