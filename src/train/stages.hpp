#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/dense_map.hpp"
#include "ir/graph.hpp"

// Only activations, which depend on both the data and the weights, belong to one stage. Any other
// value, such as a mask or a transposed table, is computed by each stage that reads it.

namespace taut {

/// A part of a forward graph.
struct Stage {
  /// Inputs: `received` from the stage before, then `sources`. Outputs: `sent` to the next stage,
  /// or else those of the whole graph, and then the new running statistics.
  Region graph;
  /// These are values of the whole graph.
  Values received, sent;
  /// These are inputs of the whole graph. Those from `first_fixed` on are the same in every
  /// micro-batch.
  Values sources;
  size_t first_fixed = 0;
  /// The indices of the whole graph's updates that this stage computes.
  std::vector<size_t> statistics;
};

/// Returns the stage that computes `results` from `received` and inputs of the graph.
Stage make_stage(const Graph& graph, const Values& received, const Values& results,
                 const std::function<bool(Value)>& varies);

/// Stage i computes the Marker named cuts[i] and what that needs, unless an earlier stage has.
/// `varies` says of an input whether it changes from one micro-batch to the next.
std::vector<Stage> cut_into_stages(const Graph& graph, const std::vector<std::string>& cuts,
                                   const std::function<bool(Value)>& varies);

/// Returns tensors, from among `names`, that cut an imported graph into stages whose costs are
/// about in the proportion of `shares`, and between which little crosses.
std::vector<std::string> choose_cuts(const Graph& graph, const std::vector<double>& shares,
                                     const DenseSet<std::string>& names,
                                     const std::function<double(const Node&)>& cost_of);

}  // namespace taut
