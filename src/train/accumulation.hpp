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
  /// Whether the graph cuts for itself, by its input `slice_index`, and its outputs just add up.
  bool are_slices = false;
};

inline const std::string slice_index = "Counter___slice";

/// How an output for the whole batch is made of the micro-batches'.
enum class Merge : uint8_t {
  /// As the Accumulation says.
  loss,
  total,
  /// Joined along axis 0; scalars become a vector. One that no cut input affects is left as it is.
  value,
  /// A weight's is merged as the loss is. An activation's is joined, each part scaled by its
  /// micro-batch's share in the loss.
  weight_gradient,
  activation_gradient,
};

/// x times a scalar of any type. Where that is 0, even a NaN counts for nothing.
Value times(Value x, Value share);

/// Turns a graph for one micro-batch into one for the whole batch, which loops over them. `merges`
/// has an entry for each output. A mean weights each micro-batch by the scalar `weight`. Running
/// statistics are updated by each in turn, and each draws its own random numbers.
void repeat_over(Graph& graph, const MicroBatches& batches, Accumulation how, Value weight,
                 const std::vector<Merge>& merges);

}  // namespace taut
