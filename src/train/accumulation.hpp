#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// How one batch is cut up.
struct MicroBatches {
  int64_t count = 1;
  /// The inputs that are cut, along axis 0.
  std::set<std::string> inputs;
  /// Whether the graph slices its own inputs by `slice_index`, so that its outputs just add up.
  bool are_slices = false;
};

inline const std::string slice_index = "Counter___slice";

/// How an output for the whole batch is made of the micro-batches'.
enum class Merge : uint8_t {
  /// The micro-batches are averaged or summed, as the Accumulation says.
  loss,
  total,
  /// The parts are joined along axis 0, and scalars become a vector. An output that no cut input
  /// affects is left as it is.
  value,
  /// A weight's gradient is merged as the loss is. An activation's gradient is joined, with each
  /// part scaled by its micro-batch's share in the loss.
  weight_gradient,
  activation_gradient,
};

/// Multiplies x by a scalar of any type. If the scalar is 0, even a NaN gives 0.
Value times(Value x, Value share);

/// Turns a graph for one micro-batch into one for the whole batch, which loops over them. `merges`
/// has an entry for each output. A mean weights each micro-batch by the scalar `weight`. Running
/// statistics are updated by each in turn, and each draws its own random numbers.
void repeat_over(Graph& graph, const MicroBatches& batches, Accumulation how, Value weight,
                 const std::vector<Merge>& merges);

}  // namespace taut
