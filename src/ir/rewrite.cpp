#include "ir/rewrite.hpp"

#include <algorithm>
#include <utility>

#include "ir/prefetch.hpp"
#include "ir/value_table.hpp"

namespace taut {
namespace {

/// Maps values to their replacements, while the nodes keep their positions. It is indexed by
/// position, since a hash table would cost a cache miss for each operand of a large graph.
class Redirections {
 public:
  bool empty() const { return targets_.empty(); }

  void add(Value from, Value to) {
    const Node& node = from.node();
    if (node.position >= starts_.size()) starts_.resize(node.position + 1, none);
    size_t& start = starts_[node.position];
    if (start == none) {
      start = targets_.size();
      targets_.resize(start + node.types.size());
    }
    targets_[start + from.index()] = to;
  }

  void apply(Node& node) const {
    if (empty()) return;
    for (Value& operand : node.operands) apply(operand);
  }

  void apply_to_roots(Graph& graph) const {
    if (empty()) return;
    for (Output& output : graph.outputs) apply(output.value);
    for (Update& update : graph.updates) apply(update.value);
    for (Value& gate : graph.gates) apply(gate);
  }

 private:
  static constexpr size_t none = SIZE_MAX;

  void apply(Value& value) const {
    const size_t position = value.node().position;
    if (position >= starts_.size() || starts_[position] == none) return;
    if (const Value target = targets_[starts_[position] + value.index()]) value = target;
  }

  /// By node: where its results start in `targets_`.
  std::vector<size_t> starts_;
  Values targets_;
};

}  // namespace

void replace_values(Graph& graph, const Replacements& replacements) {
  Redirections redirections;
  for (const auto& [from, to] : replacements) redirections.add(from, to);
  for (const auto& node : graph.nodes()) {
    prefetch_ahead(graph.nodes(), node->position);
    redirections.apply(*node);
  }
  redirections.apply_to_roots(graph);
  restore_order(graph);
}

bool rewrite_nodes(Graph& graph, const std::function<Values(Node&)>& rule) {
  Redirections redirections;
  const OriginScope no_origin(graph, Origin());
  Graph::Nodes nodes = graph.take_nodes();
  for (auto& owned : nodes) {
    Node& node = *owned;
    prefetch_ahead(nodes, node.position);
    graph.put_back(std::move(owned));
    redirections.apply(node);

    // Most rules emit nothing, and then the origin's shared count is not touched.
    const size_t first_new = graph.nodes().size();
    const Values results = rule(node);
    for (size_t i = first_new; i < graph.nodes().size(); ++i) {
      if (!graph.nodes()[i]->origin) graph.nodes()[i]->origin = node.origin;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] == node.result(i)) continue;
      ensure(results[i].type() == node.types[i], "a rewrite of {} changed {} to {}", node.op.name(),
             node.types[i], results[i].type());
      results[i].suggest_name(node.names[i]);
      redirections.add(node.result(i), results[i]);
    }
  }

  redirections.apply_to_roots(graph);
  return !redirections.empty();
}

Values inline_region(Graph& graph, const Graph& region, const Values& arguments,
                     const std::function<Values(const Node&, const Values&)>& copy) {
  ValueTable<Value> copies(region);
  for (size_t i = 0; i < arguments.size(); ++i) copies[region.inputs()[i]] = arguments[i];

  for (const auto& node : region.nodes()) {
    if (node->op.as<Input>()) continue;
    Values operands;
    for (const Value operand : node->operands) operands.push_back(copies[operand]);
    const OriginScope scope(graph, node->origin ? node->origin : graph.origin);
    const Values results = copy ? copy(*node, operands) : graph.add(node->op, operands).results();
    for (size_t i = 0; i < results.size(); ++i)
      (copies[node->result(i)] = results[i]).suggest_name(node->names[i]);
  }

  Values results;
  for (const Output& output : region.outputs) results.push_back(copies[output.value]);
  return results;
}

Graph extract(const Graph& source, const Values& inputs, const Values& results) {
  Graph graph;
  graph.name = source.name;
  DenseMap<Value, Value> copies;
  for (const Value input : inputs)
    copies.insert(input, graph.add_input(input.name(), input.type()));

  std::vector<bool> needed(source.nodes().size());
  const auto need = [&](Value value) {
    if (!copies.contains(value)) needed[value.node().position] = true;
  };
  std::ranges::for_each(results, need);
  for (size_t i = needed.size(); i-- > 0;) {
    if (needed[i]) std::ranges::for_each(source.nodes()[i]->operands, need);
  }

  for (const auto& node : source.nodes()) {
    if (!needed[node->position]) continue;
    ensure(!node->op.as<Input>(), "the extracted graph lacks the input \"{}\"", node->names[0]);
    Values operands = node->operands;
    for (Value& operand : operands) operand = copies.at(operand);
    for (const Value copy : graph.add_copy(*node, std::move(operands)).results())
      copies.insert(node->result(copy.index()), copy);
  }
  for (const Value result : results) graph.outputs.push_back({"", copies.at(result)});
  return graph;
}

Graph copy_of(const Graph& graph) {
  Graph copy;
  std::vector<Node*> nodes(graph.nodes().size());
  const auto redirect = [&](Value& x) { x = nodes[x.node().position]->result(x.index()); };
  for (const Value x : graph.inputs())
    nodes[x.node().position] = &copy.add_input(x.name(), *x.defined_by<Input>()).node();
  for (const auto& node : graph.nodes()) {
    if (node->op.as<Input>()) continue;
    Values operands = node->operands;
    std::ranges::for_each(operands, redirect);
    nodes[node->position] = &copy.add_copy(*node, std::move(operands));
  }
  for (Output& output : copy.outputs = graph.outputs) redirect(output.value);
  for (Update& update : copy.updates = graph.updates)
    redirect(update.state), redirect(update.value);
  for (Value& gate : copy.gates = graph.gates) redirect(gate);
  copy.accumulates = graph.accumulates;
  return copy;
}

Graph editable_copy(const Graph& region) {
  Graph copy = extract(region, region.inputs(), region.output_values());
  for (size_t i = 0; i < copy.outputs.size(); ++i) copy.outputs[i].name = region.outputs[i].name;
  return copy;
}

Values add_inputs_like(Graph& graph, const Values& models) {
  Values inputs;
  for (const Value model : models) inputs.push_back(graph.add_input(model.name(), model.type()));
  return inputs;
}

Region finish_region(Graph graph, const Values& results) {
  for (const Value result : results) graph.outputs.push_back({"", result});
  return std::make_shared<const Graph>(std::move(graph));
}

void restore_order(Graph& graph) {
  Graph::Nodes waiting = graph.take_nodes();
  // A node's position leads to its place in `waiting` only until it is put back.
  const auto is_waiting = [&](const Node* node) { return waiting[node->position].get() == node; };
  std::vector<const Node*> pending;
  size_t delays = 0;
  for (const auto& next : waiting) {
    prefetch_ahead(waiting, &next - waiting.data());
    if (next) pending.push_back(next.get());
    while (!pending.empty()) {
      const Node* node = pending.back();
      const int64_t depth = std::ssize(pending);
      for (const Value operand : node->operands) {
        if (is_waiting(&operand.node())) pending.push_back(&operand.node());
      }
      // The oldest operand goes first, or a running sum would make all its terms before adding any.
      std::ranges::sort(pending.begin() + depth, pending.end(), std::greater(), &Node::position);
      if (std::ssize(pending) > depth) {
        ensure(++delays <= waiting.size(), "the graph has a cycle through a {}", node->op.name());
        continue;
      }
      pending.pop_back();
      if (is_waiting(node)) graph.put_back(std::move(waiting[node->position]));
    }
  }
}

}  // namespace taut
