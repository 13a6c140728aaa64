#pragma once

#include <map>
#include <set>
#include <string>

#include "base/dense_map.hpp"
#include "ir/graph.hpp"

namespace taut {

/// The inputs that hold `from` samples along axis 0, and are to hold `to`.
struct BatchResize {
  std::set<std::string> inputs;
  int64_t from = 0, to = 0;
};

/// A clause that says what keeps a tensor from being resized, by the tensor's name. The empty
/// name stands for the graph's updates.
using Obstacles = std::map<std::string, std::string>;

/// Makes a graph for one batch size into one for another, in which each sample gets the results
/// that it had. Random numbers are drawn for each sample if they were before.
///
/// Expects: no outputs or gates.
/// Ensures: each of `tensors` is its resized value, or null if samples mix on the way to it.
Obstacles resize_batch(Graph& graph, const BatchResize& resize,
                       DenseMap<std::string, Value>& tensors);

}  // namespace taut
