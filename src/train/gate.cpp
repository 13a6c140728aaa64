#include "train/gate.hpp"

#include "ir/search.hpp"
#include "ops/checks.hpp"

namespace taut {

void add_gate(Graph& graph, Value loss) {
  graph.gates.push_back(check_finite(loss, "the loss"));
  const std::vector<bool> needed = needed_nodes(graph);
  for (const auto& node : graph.nodes()) {
    if (needed[node->position] && checks_its_operands(node->op))
      graph.gates.push_back(node->result());
  }
}

}  // namespace taut
