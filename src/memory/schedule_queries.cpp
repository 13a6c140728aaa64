#include <algorithm>

#include "base/errors.hpp"
#include "memory/schedule.hpp"

namespace taut::experimental {
namespace {

template <class T>
const T& checked(const std::vector<T>& list, int index, std::string_view what) {
  require<InputError>(0 <= index && index < std::ssize(list),
                      "there is no {} {}; their number is {}", what, index, list.size());
  return list[index];
}

template <class T>
bool contains(const std::vector<T>& list, const T& item) {
  return std::ranges::find(list, item) != list.end();
}

/// A graph's items are in the order of their ops.
auto items_of(const Schedule::Data& data, OpId op) {
  data.op(op);
  return std::ranges::equal_range(data.planned->parts[op.graph].items, op.op, {}, &PartItem::op);
}

}  // namespace

const ScheduleNode& Schedule::Data::node(int position) const {
  return checked(nodes, position, "position");
}

const memory::Procedure& Schedule::Data::graph(int id) const {
  return checked(planned->module.graphs, id, "graph");
}

const memory::Operation& Schedule::Data::op(OpId id) const {
  return checked(graph(id.graph).ops, id.op, "op");
}

const memory::Variable& Schedule::Data::tensor(TensorId id) const {
  return checked(graph(id.graph).tensors, id.tensor, "tensor");
}

const std::vector<ScheduleNode>& Schedule::nodes() const { return data_->nodes; }

std::vector<OpId> Schedule::call_stack(int position) const {
  std::vector<OpId> stack = {data_->node(position).op};
  while (data_->links[position].within != 0) {
    position = data_->brackets[data_->links[position].within].enter;
    stack.push_back(data_->nodes[position].op);
  }
  std::ranges::reverse(stack);
  return stack;
}

int Schedule::position_of(const std::vector<OpId>& call_stack) const {
  for (const OpId op : call_stack) data_->op(op);
  int position = -1;
  for (const OpId op : call_stack) {
    const std::vector<int>& starts = data_->graphs[op.graph].starts[op.op];
    const auto next = std::ranges::upper_bound(starts, position);
    if (next == starts.end()) return -1;
    position = *next;
  }
  return position;
}

int Schedule::partner(int position) const {
  const NodeKind kind = data_->node(position).kind;
  require<InputError>(kind == NodeKind::enter || kind == NodeKind::exit,
                      "only enter and exit nodes have a partner, but node {} is of the kind {}",
                      position, name_of(kind));
  const Data::Bracket& bracket = data_->brackets[data_->links[position].own];
  return kind == NodeKind::enter ? bracket.exit : bracket.enter;
}

std::vector<OpId> Schedule::call_sites(int graph) const {
  return checked(data_->graphs, graph, "graph").call_sites;
}

std::vector<int> Schedule::callees(OpId op) const { return data_->op(op).callees; }

std::pair<int, int> Schedule::span_of(Context context) const {
  const auto span = data_->spans.find(context);
  return span == data_->spans.end() ? std::pair(-1, -1) : span->second;
}

int64_t Schedule::bytes(TensorId tensor) const { return data_->tensor(tensor).bytes; }

std::vector<int> Schedule::uses(TensorId tensor) const {
  data_->tensor(tensor);
  return data_->graphs[tensor.graph].uses[tensor.tensor];
}

bool Schedule::modifies(int position, TensorId tensor) const {
  data_->tensor(tensor);
  return contains(data_->node(position).produces, tensor);
}

bool Schedule::overwrites(int position, TensorId tensor) const {
  return modifies(position, tensor) && !contains(data_->nodes[position].consumes, tensor);
}

std::vector<std::pair<int, int>> Schedule::liveness(TensorId tensor) const {
  std::vector<std::pair<int, int>> intervals;
  const auto add = [&](int begin, int end) {
    if (begin == end) return;
    if (intervals.empty() || intervals.back().second < begin) intervals.emplace_back(begin, end);
    intervals.back().second = end;
  };

  const int size = static_cast<int>(data_->nodes.size());
  if (data_->tensor(tensor).external >= 0) {
    add(0, size);
    return intervals;
  }
  // What is read before any node has written it is an input of the main graph.
  int previous = 0;
  for (const int position : uses(tensor)) {
    if (!overwrites(position, tensor)) add(previous, position);
    if (modifies(position, tensor)) add(position, position + 1);
    previous = position;
  }
  if (tensor.graph == 0 && contains(data_->graph(0).outputs, tensor.tensor)) add(previous, size);
  return intervals;
}

int Schedule::graph_count() const { return static_cast<int>(data_->graphs.size()); }

int Schedule::part_count(int graph) const {
  return checked(data_->planned->parts, graph, "graph").count();
}

std::pair<int, int> Schedule::parts_of(OpId op) const {
  const auto own = items_of(*data_, op);
  // A call that copies nothing and runs nothing is in no part.
  if (own.empty()) return {0, 0};
  return {own.front().part, own.back().part + 1};
}

std::vector<PartItem> Schedule::items(int graph) const {
  return checked(data_->planned->parts, graph, "graph").items;
}

std::vector<PartItem> Schedule::items(OpId call) const {
  require<InputError>(data_->op(call).kind == memory::Operation::Kind::call, "\"{}\" is not a call",
                      name(call));
  const auto own = items_of(*data_, call);
  return {own.begin(), own.end()};
}

std::vector<TensorId> Schedule::find_tensors(const std::string& name) const {
  const auto found = data_->tensors_by_name.find(name);
  return found == data_->tensors_by_name.end() ? std::vector<TensorId>() : found->second;
}

}  // namespace taut::experimental
