#include "train/gate.hpp"

#include "ir/search.hpp"
#include "ops/checks.hpp"

namespace taut {

Values checks_in(const Graph& graph) {
  Values checks;
  const std::vector<bool> needed = needed_nodes(graph);
  for (const auto& node : graph.nodes()) {
    if (needed[node->position] && checks_its_operands(node->op)) checks.push_back(node->result());
  }
  return checks;
}

void add_gate(Graph& graph, Value loss) {
  graph.gates = checks_in(graph);
  graph.gates.insert(graph.gates.begin(), check_finite(loss, "the loss"));
}

}  // namespace taut
