#include "ir/rewrite.hpp"

#include <unordered_map>
#include <utility>

namespace taut {

bool rewrite_nodes(Graph& graph, const std::function<Values(Node&)>& rule) {
  std::unordered_map<Value, Value> replacements;
  const auto redirect = [&](Value& value) {
    if (const auto found = replacements.find(value); found != replacements.end()) {
      value = found->second;
    }
  };

  for (auto& owned : graph.take_nodes()) {
    Node& node = *owned;
    graph.put_back(std::move(owned));
    for (Value& operand : node.operands) redirect(operand);

    const OriginScope scope(graph, node.origin);
    const Values results = rule(node);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] == node.result(i)) continue;
      ensure(results[i].type() == node.types[i], "a rewrite of {} changed {} to {}", node.op.name(),
             node.types[i], results[i].type());
      results[i].suggest_name(node.names[i]);
      replacements.emplace(node.result(i), results[i]);
    }
  }

  for (Output& output : graph.outputs) redirect(output.value);
  for (Update& update : graph.updates) redirect(update.value);
  for (Value& gate : graph.gates) redirect(gate);
  return !replacements.empty();
}

Values inline_region(Graph& graph, const Graph& region, const Values& arguments,
                     const std::function<Values(const Node&, const Values&)>& copy) {
  std::vector<Values> copies(region.nodes().size());
  const auto copy_of = [&](Value value) { return copies[value.node().position][value.index()]; };
  for (size_t i = 0; i < arguments.size(); ++i) {
    copies[region.inputs()[i].node().position] = {arguments[i]};
  }

  for (const auto& node : region.nodes()) {
    if (node->op.as<Input>()) continue;
    Values operands;
    for (const Value operand : node->operands) operands.push_back(copy_of(operand));
    const OriginScope scope(graph, node->origin ? node->origin : graph.origin);
    Values& results = copies[node->position];
    results = copy ? copy(*node, operands) : graph.add(node->op, operands).results();
    for (size_t i = 0; i < results.size(); ++i) results[i].suggest_name(node->names[i]);
  }

  Values results;
  for (const Output& output : region.outputs) results.push_back(copy_of(output.value));
  return results;
}

}  // namespace taut
