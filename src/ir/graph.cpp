#include "ir/graph.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "ir/node_store.hpp"

namespace taut {

void Value::suggest_name(std::string_view name) const {
  if (this->name().empty()) node_->names[index_] = name;
}

Values Node::results() {
  Values values;
  for (size_t i = 0; i < types.size(); ++i) values.push_back(result(i));
  return values;
}

void Input::evaluate(const Evaluation&) const { fail_internally("an input was evaluated"); }

Graph::Graph(Graph&& other) noexcept { *this = std::move(other); }

Graph& Graph::operator=(Graph&& other) noexcept {
  name = std::move(other.name);
  outputs = std::move(other.outputs);
  updates = std::move(other.updates);
  gates = std::move(other.gates);
  accumulates = other.accumulates;
  origin = std::move(other.origin);
  nodes_ = std::move(other.nodes_);
  store_ = std::move(other.store_);  // Only now, since the old nodes lay in the old one.
  inputs_ = std::move(other.inputs_);
  kinds_ = other.kinds_;
  for (const auto& node : nodes_) node->graph = this;
  return *this;
}

Graph::~Graph() = default;

Value Graph::add_input(std::string_view name, TensorType type, Role role) {
  return add_input(name, Input{std::move(type), role});
}

Value Graph::add_input(std::string_view name, Input input) {
  const Value value = add(Op(std::move(input)), {}).result();
  value.suggest_name(name);
  inputs_.push_back(value);
  return value;
}

NodeStore& Graph::store() {
  if (!store_) store_ = std::make_shared<NodeStore>();
  return *store_;
}

Graph Graph::new_region() {
  Graph region;
  region.store_ = store().for_regions();
  region.origin = origin;
  return region;
}

SharedTypes Graph::infer(const Op& op, const Values& operands) {
  for (const Value operand : operands) {
    ensure(operand && &operand.graph() == this, "{} reads a value of another graph", op.name());
  }
  Types types = op.infer(types_of(operands));
  for (const TensorType& type : types) element_count(type.shape);  // Refuses absurd sizes.
  return store().shared(std::move(types));
}

Node& Graph::add(Op op, Values operands) {
  SharedTypes types = infer(op, operands);
  OwnedNode node = store().keep({.op = store().shared(std::move(op)),
                                 .operands = std::move(operands),
                                 .types = std::move(types)});
  node->names.resize(node->types.size());
  node->origin = origin;
  put_back(std::move(node));
  return *nodes_.back();
}

Node& Graph::add_copy(const Node& node, Values operands) {
  put_back(store().keep(node));
  nodes_.back()->operands = std::move(operands);
  return *nodes_.back();
}

void Graph::extend(Node& node, Op op, Values operands) {
  SharedTypes types = infer(op, operands);
  ensure(std::ranges::mismatch(node.types, types).in1 == node.types.end(),
         "extending {} changed its results", op.name());
  kinds_.set(op.kind());
  node.op = std::move(op);
  node.operands = std::move(operands);
  node.types = std::move(types);
  node.names.resize(node.types.size());
}

void Graph::describe_next(std::string_view description) { origin = store().origin(description); }

Values Graph::output_values() const {
  Values values;
  for (const Output& output : outputs) values.push_back(output.value);
  return values;
}

Values Graph::roots() const {
  Values roots = gates;
  for (const Output& output : outputs) roots.push_back(output.value);
  for (const Update& update : updates) roots.push_back(update.value);
  return roots;
}

Graph::Nodes Graph::take_nodes() {
  Nodes nodes = std::exchange(nodes_, {});
  nodes_.reserve(nodes.size());
  kinds_.reset();
  return nodes;
}

void Graph::put_back(OwnedNode node) {
  kinds_.set(node->op.kind());
  node->graph = this;
  node->position = nodes_.size();
  nodes_.push_back(std::move(node));
}

OriginScope::OriginScope(Graph& graph, Origin origin)
    : graph_(graph), previous_(std::exchange(graph.origin, std::move(origin))) {}

OriginScope::OriginScope(Graph& graph, std::string_view description)
    : OriginScope(graph, Origin()) {
  graph.describe_next(description);
}

OriginScope::~OriginScope() { graph_.origin = std::move(previous_); }

Values part_of(const Values& values, size_t first, size_t end) {
  const std::span<const Value> part = std::span(values).subspan(first, end - first);
  return {part.begin(), part.end()};
}

Values joined(std::initializer_list<Values> lists) {
  Values all;
  for (const Values& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Types types_of(const Values& values) {
  Types types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(value.type());
  return types;
}

}  // namespace taut
