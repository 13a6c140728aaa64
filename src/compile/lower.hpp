#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "compile/kernel_table.hpp"
#include "ir/graph.hpp"
#include "memory/module.hpp"
#include "runtime/program.hpp"

namespace taut {

/// A graph and its regions as ordered kernel calls on tensors. Views have become strides, and
/// copies stand wherever a kernel cannot follow them. What crosses into or out of a graph is
/// row-major.
struct Lowered {
  /// The main graph's inputs are the data inputs, and its external tensors are `state`. The code of
  /// a kernel is the KernelTable's; that of a loop indexes `trip_counts`.
  memory::Module module;
  /// The state in the IR's order, followed by the packed copies.
  std::vector<Program::State> state;
  std::vector<step::TripCounts> trip_counts;
  /// For each output of the main graph, how far into its tensor it starts.
  std::vector<int64_t> output_offsets;
};

/// Whether compiling the graph takes so much memory that freeing some on the way is worth the time.
inline bool is_large(const Graph& graph) { return graph.nodes().size() >= 20'000; }

/// Chooses kernels, layouts and the order. State is written in place, by ops that come after the
/// gates and after every other reader of that state. A slice of `offloaded` state has no gaps.
/// The graph is freed before the order is chosen, since the two would be the compiler's peak.
Lowered lower(Graph graph, KernelTable& kernels, const std::set<std::string>& offloaded);

}  // namespace taut
