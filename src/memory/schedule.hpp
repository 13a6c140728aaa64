#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "memory/plan.hpp"
#include "taut/experimental.hpp"

namespace taut::experimental {

/// The global schedule spelled out, and the indices that answer its queries. Only tools and tests
/// need it: the compiler and the executor work on one graph at a time.
struct Schedule::Data {
  /// Expands the placement, or throws UnsupportedError if there would be too many nodes.
  explicit Data(std::shared_ptr<const memory::PlannedModule> planned_module);

  /// One run of a called graph, from an enter node to its exit. Number 0 is the main graph's run.
  struct Bracket {
    int graph = 0;
    int depth = 0;
    int enter = -1;
    int exit = -1;
  };

  /// Where a node lies. Following `within` and its enter node outwards gives the call stack.
  struct Links {
    /// The bracket whose graph holds the node's op.
    int within = 0;
    /// For all but a normal node, the bracket that it opens, closes or copies for.
    int own = -1;
  };

  /// Lists of positions are ascending.
  struct GraphIndex {
    /// For each tensor, the nodes that consume or produce it.
    std::vector<std::vector<int>> uses;
    /// For each op, its normal or enter nodes.
    std::vector<std::vector<int>> starts;
    std::vector<OpId> call_sites;
  };

  // These accessors check the id, since it comes from the user.
  const ScheduleNode& node(int position) const;
  const memory::Procedure& graph(int id) const;
  const memory::Operation& op(OpId id) const;
  const memory::Variable& tensor(TensorId id) const;

  /// Returns "graph/name", or just the name for the main graph.
  std::string scoped(int graph_id, const std::string& name) const;

  std::shared_ptr<const memory::PlannedModule> planned;
  std::vector<ScheduleNode> nodes;
  /// There is one entry for each node.
  std::vector<Links> links;
  std::vector<Bracket> brackets;
  /// There is one entry for each graph.
  std::vector<GraphIndex> graphs;
  std::unordered_map<Context, std::pair<int, int>> spans;
  /// Each name is here both with and without its scope.
  std::unordered_map<std::string, std::vector<TensorId>> tensors_by_name;
};

}  // namespace taut::experimental
