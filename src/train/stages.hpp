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
  /// Values of the whole graph.
  Values received, sent;
  /// Inputs of the whole graph, of which those from `first_fixed` on are the same in every
  /// micro-batch.
  Values sources;
  size_t first_fixed = 0;
  /// Numbers of the whole graph's updates.
  std::vector<size_t> statistics;
};

/// The stage that computes `results` from `received` and inputs of the graph.
Stage make_stage(const Graph& graph, const Values& received, const Values& results,
                 const std::function<bool(Value)>& varies);

/// Stage i computes the Marker named cuts[i] and what that needs, unless an earlier stage has.
/// `varies` says of an input whether it changes from one micro-batch to the next.
std::vector<Stage> cut_into_stages(const Graph& graph, const std::vector<std::string>& cuts,
                                   const std::function<bool(Value)>& varies);

/// Tensors, from among `names`, that cut an imported graph into stages of about equal cost between
/// which little crosses.
std::vector<std::string> choose_cuts(const Graph& graph, int stages,
                                     const DenseSet<std::string>& names,
                                     const std::function<double(const Node&)>& cost_of);

}  // namespace taut
