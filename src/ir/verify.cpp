#include "ir/verify.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/dense_map.hpp"
#include "ir/prefetch.hpp"

namespace taut {
namespace {

bool has_state(const Graph& graph) {
  return std::any_of(graph.inputs().begin(), graph.inputs().end(),
                     [](Value input) { return input.defined_by<Input>()->role != Role::data; });
}

void verify_state(const Graph& graph) {
  DenseSet<std::string_view> names;
  for (const Value input : graph.inputs()) {
    const Input& op = *input.defined_by<Input>();
    ensure(op.role == Role::data || op.part || op.formula || names.insert(input.name()).second,
           "two pieces of state are named \"{}\"", input.name());
  }
  DenseSet<Value> updated;
  for (const auto& [state, value] : graph.updates) {
    const Input* input = state.defined_by<Input>();
    ensure(input && input->role != Role::data, "\"{}\" is updated, but is not state", state.name());
    ensure(updated.insert(state).second, "\"{}\" is updated twice", state.name());
    ensure(state.type() == value.type(), "\"{}\" is {}, but its update is {}", state.name(),
           state.type(), value.type());
  }
}

void verify_types(const Node& node) {
  Types inferred;
  try {
    inferred = node.op.infer(types_of(node.operands));
  } catch (const Error& error) {
    fail_internally(fmt::format("node {} ({}): {}", node.position, node.op.name(), error.what()));
  }
  ensure(inferred == *node.types, "node {} ({}) has other types than its rule gives", node.position,
         node.op.name());
}

/// `verified` holds the regions seen so far, which many ops may share.
void verify_graph(const Graph& graph, std::unordered_set<Region>& verified) {
  // Membership is tested by address, since a faulty operand may point to a node that is gone.
  DenseMap<const Node*, size_t> places(graph.nodes().size());
  for (const auto& node : graph.nodes()) places.insert(node.get(), places.size());
  size_t defined = 0;
  const auto is_defined = [&](Value value) {
    const size_t* place = value ? places.find(&value.node()) : nullptr;
    return place && *place < defined && value.index() < std::ssize(value.node().types);
  };

  size_t input_nodes = 0;
  for (const auto& node : graph.nodes()) {
    prefetch_ahead(graph.nodes(), defined);
    ensure(node->graph == &graph && node->position == defined, "node {} ({}) is misplaced", defined,
           node->op.name());
    for (const Value operand : node->operands) {
      ensure(is_defined(operand), "node {} ({}) reads a value that is not defined before it",
             node->position, node->op.name());
    }
    verify_types(*node);
    for (const Region& region : node->op.regions()) {
      if (!verified.insert(region).second) continue;
      verify_graph(*region, verified);
      ensure(!has_state(*region) && region->gates.empty(), "the region of {} has state",
             node->op.name());
    }
    input_nodes += node->op.as<Input>() != nullptr;
    ++defined;
  }

  ensure(input_nodes == graph.inputs().size(), "the graph lists {} inputs, but has {}",
         graph.inputs().size(), input_nodes);
  for (const Value input : graph.inputs()) ensure(is_defined(input), "an input is not defined");
  for (const Value root : graph.roots()) ensure(is_defined(root), "a result is not defined");
  for (const Update& update : graph.updates) {
    ensure(is_defined(update.state), "the state that an update replaces is not defined");
  }
  verify_state(graph);
}

}  // namespace

void verify(const Graph& graph) {
  std::unordered_set<Region> verified;
  verify_graph(graph, verified);
}

}  // namespace taut
