#include <fmt/format.h>

#include "base/errors.hpp"
#include "memory/schedule.hpp"

namespace taut::experimental {
namespace {

using memory::Operation;

std::string list_names(const Schedule& schedule, const std::vector<TensorId>& tensors) {
  std::string text;
  for (const TensorId tensor : tensors) text += (text.empty() ? "" : ", ") + schedule.name(tensor);
  return text;
}

/// "call f", "loop body", "then g" or "else h".
std::string describe_bracket(const Schedule& schedule, const Operation& op, int branch) {
  const char* word = op.kind == Operation::Kind::call   ? "call"
                     : op.kind == Operation::Kind::loop ? "loop"
                     : branch == 0                      ? "then"
                                                        : "else";
  return fmt::format("{} {}", word, schedule.name(op.callees[branch]));
}

/// "copy_input 0: x -> f/a"
std::string describe_node(const Schedule& schedule, const ScheduleNode& node, const Operation& op) {
  std::string text;
  if (node.kind == NodeKind::normal) {
    text = schedule.name(node.op);
  } else if (node.kind == NodeKind::enter || node.kind == NodeKind::exit) {
    text = fmt::format("{} {}", name_of(node.kind), describe_bracket(schedule, op, node.branch));
  } else {
    text = fmt::format("{} {}", name_of(node.kind), node.index);
  }
  if (!node.consumes.empty() || !node.produces.empty()) text += ":";
  if (!node.consumes.empty()) text += " " + list_names(schedule, node.consumes);
  if (!node.produces.empty()) text += " -> " + list_names(schedule, node.produces);
  return text;
}

/// Aligned, and starred in the second pass over a loop.
std::string describe_position(const std::vector<ScheduleNode>& nodes, int position) {
  return fmt::format("{:>{}}{}", position, fmt::formatted_size("{}", nodes.size() - 1),
                     nodes[position].is_duplicate ? '*' : ' ');
}

/// "I0", "P1", "O0" or "M2".
std::string abbreviate(const PartItem& item) {
  const char letter = item.kind == PartItem::Kind::copy_input      ? 'I'
                      : item.kind == PartItem::Kind::copy_output   ? 'O'
                      : item.kind == PartItem::Kind::copy_modified ? 'M'
                                                                   : 'P';
  return fmt::format("{}{}", letter, item.index);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::string_view name_of(NodeKind kind) {
  switch (kind) {
    case NodeKind::enter: return "enter";
    case NodeKind::exit: return "exit";
    case NodeKind::copy_input: return "copy_input";
    case NodeKind::copy_output: return "copy_output";
    case NodeKind::copy_modified: return "copy_modified";
    case NodeKind::copy_loop_carried: return "copy_loop_carried";
    case NodeKind::normal: break;
  }
  return "normal";
}

std::string_view name_of(PartItem::Kind kind) {
  switch (kind) {
    case PartItem::Kind::copy_input: return "copy_input";
    case PartItem::Kind::copy_output: return "copy_output";
    case PartItem::Kind::copy_modified: return "copy_modified";
    case PartItem::Kind::call_part: return "call_part";
    case PartItem::Kind::op: break;
  }
  return "op";
}

std::string Schedule::Data::scoped(int graph_id, const std::string& name) const {
  if (graph_id == 0) return name;
  const std::string scope = graph(graph_id).name + '/';
  return name.starts_with(scope) ? name : scope + name;
}

std::string Schedule::name(int graph) const {
  const std::string& given = data_->graph(graph).name;
  return graph == 0 && given.empty() ? "main" : given;
}

std::string Schedule::name(OpId op) const {
  const std::string& given = data_->op(op).name;
  return data_->scoped(op.graph, given.empty() ? fmt::format("#{}", op.op) : given);
}

std::string Schedule::name(TensorId tensor) const {
  const memory::Names& names = data_->tensor(tensor).names;
  return data_->scoped(tensor.graph, names.empty() ? fmt::format("%{}", tensor.tensor) : names[0]);
}

std::vector<TensorId> Schedule::tensors(const std::string& name) const {
  std::vector<TensorId> found = find_tensors(name);
  require<InputError>(
      !found.empty(),
      "no tensor of this program holds \"{}\"\n"
      "  Either the model has no such value, or the value needs no memory of its own: it is\n"
      "  fused into a kernel, is only a view of another, or is not needed.\n"
      "  hint: a value of the main graph has a tensor if it is fetched.",
      name);
  return found;
}

std::string Schedule::to_string() const {
  std::string text;
  for (int position = 0; position < std::ssize(nodes()); ++position) {
    const ScheduleNode& node = nodes()[position];
    const int depth = data_->brackets[data_->links[position].within].depth;
    text += fmt::format("{} {:{}}{}\n", describe_position(nodes(), position), "", 2 * depth,
                        describe_node(*this, node, data_->op(node.op)));
  }
  return text;
}

std::string Schedule::describe_parts() const {
  std::string text;
  for (int graph = 0; graph < graph_count(); ++graph) {
    const size_t sites = data_->graphs[graph].call_sites.size();
    if (graph > 0 && sites == 0) continue;
    text += fmt::format("{}: {}", name(graph), counted(part_count(graph), "part"));
    if (graph > 0) text += ", " + counted(sites, "call site");

    // One line for each op, or for as much of a call as lies in one part.
    PartItem last = {.op = -1, .part = -1};
    for (const PartItem& item : data_->planned->parts[graph].items) {
      const Operation& op = data_->op({graph, item.op});
      const std::string part = item.part == last.part ? "" : fmt::format("P{}", item.part);
      if (item.kind == PartItem::Kind::op) {
        text += fmt::format("\n  {:4} {}", part, name(OpId{graph, item.op}));
      } else {
        if (item.op != last.op || item.part != last.part) {
          text += fmt::format("\n  {:4} {}:", part, describe_bracket(*this, op, 0));
        }
        text += " " + abbreviate(item);
      }
      last = item;
    }
    text += '\n';
  }
  return text;
}

std::string Schedule::describe_tensor(const std::string& name) const {
  std::string text;
  for (const TensorId tensor : tensors(name)) {
    const memory::Variable& variable = data_->tensor(tensor);
    text += fmt::format("{}: {}{}\n", this->name(tensor), counted(variable.bytes, "byte"),
                        variable.external >= 0 ? ", outside the arena" : "");
    if (const memory::Names& names = variable.names; names.size() > 1)
      text += fmt::format("  holds {}\n", quoted_list({names.begin(), names.end()}));
    if (const size_t sites = data_->graphs[tensor.graph].call_sites.size(); sites > 1)
      text += fmt::format("  shared by {} call sites, and named after one of them\n", sites);

    const std::vector<std::pair<int, int>> intervals = liveness(tensor);
    text += intervals.empty() ? "  never live" : "  live";
    for (const auto& [begin, end] : intervals) text += fmt::format(" [{}, {})", begin, end);
    text += '\n';

    for (const int position : uses(tensor)) {
      const ScheduleNode& node = nodes()[position];
      const char* role = overwrites(position, tensor) ? "produced"
                         : modifies(position, tensor) ? "modified"
                                                      : "read";
      text += fmt::format("  {:8} {} {}\n", role, describe_position(nodes(), position),
                          describe_node(*this, node, data_->op(node.op)));
    }
  }
  return text;
}

}  // namespace taut::experimental
