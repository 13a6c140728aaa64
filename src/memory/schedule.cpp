#include "memory/schedule.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace taut::experimental {
namespace {

using memory::Operation;
using memory::Procedure;
using memory::ScheduleEntry;

constexpr int64_t most_nodes = int64_t{1} << 22;

/// The size of the schedule, or just over the limit. It takes one look at each graph, whereas the
/// size itself doubles with each nested loop.
int64_t count_nodes(const memory::PlannedModule& planned) {
  const std::vector<Procedure>& graphs = planned.module.graphs;
  std::vector<int64_t> counts(graphs.size());
  const auto count_op = [&](const Operation& op) {
    int64_t count = op.kind == Operation::Kind::kernel;
    for (const int callee : op.callees) {
      const int64_t copies = std::ssize(op.operands) - 1 + std::ssize(op.results);
      const int64_t passes = op.kind == Operation::Kind::loop
                                 ? 2 * (std::ssize(graphs[callee].outputs) + counts[callee])
                                 : counts[callee];
      count += 2 + copies + passes;
    }
    return count;
  };

  for (const int g : memory::callees_first(planned.module)) {
    for (const ScheduleEntry& entry : planned.placement[g]) {
      const Operation& op = graphs[g].ops[entry.op];
      switch (entry.kind) {
        case ScheduleEntry::Kind::op: counts[g] += count_op(op); break;
        // A call's segments add up to all of its callee.
        case ScheduleEntry::Kind::enter: counts[g] += 1 + counts[op.callees[0]]; break;
        case ScheduleEntry::Kind::segment: break;
        default: counts[g] += 1;
      }
    }
    counts[g] = std::min(counts[g], most_nodes + 1);
  }
  return counts[0];
}

/// Writes the nodes, their links and their brackets.
class ScheduleExpander {
 public:
  explicit ScheduleExpander(Schedule::Data& data) : data_(data), planned_(*data.planned) {}

  void expand_main() {
    data_.brackets.emplace_back();
    open_calls_.emplace_back();
    expand_graph(0);
  }

 private:
  /// One bracket of one op.
  struct OpenCall {
    OpId id;
    int branch = 0;
    Schedule::Data::Links links;
    const Operation* op = nullptr;
    const Procedure* callee = nullptr;

    TensorId outer(int tensor) const { return {id.graph, tensor}; }
    TensorId inner(int tensor) const { return {op->callees[branch], tensor}; }
  };

  void expand_graph(int bracket) {
    const auto& entries = planned_.placement[data_.brackets[bracket].graph];
    expand_entries(bracket, 0, static_cast<int>(entries.size()));
  }

  void expand_entries(int bracket, int begin, int end) {
    const int graph = data_.brackets[bracket].graph;
    for (int i = begin; i < end; ++i) {
      const ScheduleEntry& entry = planned_.placement[graph][i];
      const OpId id = {graph, entry.op};
      const OpenCall call = open_calls_[bracket];
      switch (entry.kind) {
        case ScheduleEntry::Kind::op: expand_op(bracket, id); break;
        case ScheduleEntry::Kind::enter: open_calls_[bracket] = enter(bracket, id, 0); break;
        case ScheduleEntry::Kind::exit: exit(call); break;
        case ScheduleEntry::Kind::copy_input: copy_input(call, entry.index); break;
        case ScheduleEntry::Kind::copy_output: copy_output(call, entry.index); break;
        case ScheduleEntry::Kind::copy_modified: copy_modified(call, entry.index); break;
        case ScheduleEntry::Kind::segment:
          expand_entries(call.links.own, entry.index, entry.end);
          break;
      }
    }
  }

  void expand_op(int bracket, OpId id) {
    const Operation& op = data_.op(id);
    if (op.kind == Operation::Kind::kernel) {
      ScheduleNode& node = add({.id = id, .links = {.within = bracket}}, NodeKind::normal);
      for (const int tensor : op.operands) node.consumes.push_back({id.graph, tensor});
      for (const int tensor : op.results) node.produces.push_back({id.graph, tensor});
      return;
    }
    for (int branch = 0; branch < std::ssize(op.callees); ++branch) {
      const OpenCall site = enter(bracket, id, branch);
      for (int i = 1; i < std::ssize(op.operands); ++i) copy_input(site, i);
      op.kind == Operation::Kind::loop ? expand_trips(site) : expand_graph(site.links.own);
      for (int i = 0; i < std::ssize(op.results); ++i) copy_output(site, i);
      exit(site);
    }
  }

  void expand_trips(const OpenCall& loop) {
    const bool was_duplicate = is_duplicate_;
    for (const bool is_second : {false, true}) {
      is_duplicate_ = was_duplicate || is_second;
      for (int k = 0; k < std::ssize(loop.callee->outputs); ++k) {
        copy(loop, NodeKind::copy_loop_carried, k, loop.inner(loop.callee->outputs[k]),
             loop.inner(loop.callee->inputs[k + 1]));
      }
      expand_graph(loop.links.own);
    }
    is_duplicate_ = was_duplicate;
  }

  OpenCall enter(int within, OpId id, int branch) {
    const Operation& op = data_.op(id);
    const int callee = op.callees[branch];
    const int own = static_cast<int>(data_.brackets.size());
    data_.brackets.push_back({callee, data_.brackets[within].depth + 1, next_position()});
    open_calls_.emplace_back();

    const OpenCall site = {id, branch, {within, own}, &op, &data_.graph(callee)};
    ScheduleNode& node = add(site, NodeKind::enter);
    // No copy carries a branch's condition, a loop's trip count or the number of the iteration.
    if (op.kind != Operation::Kind::call) node.consumes = {site.outer(op.operands[0])};
    if (op.kind == Operation::Kind::loop) node.produces = {site.inner(site.callee->inputs[0])};
    return site;
  }

  void exit(const OpenCall& site) {
    data_.brackets[site.links.own].exit = next_position();
    ScheduleNode& node = add(site, NodeKind::exit);
    // A loop's condition is the one output that feeds no result.
    if (site.op->kind == Operation::Kind::loop) {
      node.consumes = {site.inner(site.callee->outputs[0])};
    }
  }

  void copy_input(const OpenCall& site, int operand) {
    const Procedure& callee = *site.callee;
    const int input = operand - (site.op->kind == Operation::Kind::branch);
    // An initial value goes where the trip before would have left it, so that zero trips work.
    const bool is_carried =
        site.op->kind == Operation::Kind::loop && input <= std::ssize(callee.outputs);
    copy(site, NodeKind::copy_input, operand, site.outer(site.op->operands[operand]),
         site.inner(is_carried ? callee.outputs[input - 1] : callee.inputs[input]));
  }

  void copy_output(const OpenCall& site, int result) {
    copy(site, NodeKind::copy_output, result,
         site.inner(site.callee->outputs[site.op->output_for(result)]),
         site.outer(site.op->results[result]));
  }

  void copy_modified(const OpenCall& call, int operand) {
    copy(call, NodeKind::copy_modified, operand, call.inner(call.callee->inputs[operand]),
         call.outer(call.op->operands[operand]));
  }

  void copy(const OpenCall& site, NodeKind kind, int index, TensorId from, TensorId to) {
    ScheduleNode& node = add(site, kind);
    node.index = index;
    node.consumes = {from};
    node.produces = {to};
  }

  ScheduleNode& add(const OpenCall& site, NodeKind kind) {
    data_.links.push_back(site.links);
    data_.nodes.push_back(
        {.kind = kind, .op = site.id, .branch = site.branch, .is_duplicate = is_duplicate_});
    return data_.nodes.back();
  }

  int next_position() const { return static_cast<int>(data_.nodes.size()); }

  Schedule::Data& data_;
  const memory::PlannedModule& planned_;
  /// By bracket: the call that its graph entered last, which may outlast a segment.
  std::vector<OpenCall> open_calls_;
  bool is_duplicate_ = false;
};

template <class T>
void append_if_new(std::vector<T>& list, const T& item) {
  if (list.empty() || list.back() != item) list.push_back(item);
}

void index_nodes(Schedule::Data& data) {
  for (const Procedure& graph : data.planned->module.graphs) {
    Schedule::Data::GraphIndex& index = data.graphs.emplace_back();
    index.uses.resize(graph.tensors.size());
    index.starts.resize(graph.ops.size());
  }

  Context context = Context::normal;
  for (int position = 0; position < std::ssize(data.nodes); ++position) {
    const ScheduleNode& node = data.nodes[position];
    for (const auto* tensors : {&node.consumes, &node.produces}) {
      for (const TensorId id : *tensors) {
        append_if_new(data.graphs[id.graph].uses[id.tensor], position);
      }
    }

    if (node.kind == NodeKind::normal || node.kind == NodeKind::enter) {
      std::vector<int>& starts = data.graphs[node.op.graph].starts[node.op.op];
      // An op's first run meets each of its branches in turn.
      if (node.kind == NodeKind::enter && std::ssize(starts) == node.branch) {
        append_if_new(data.graphs[data.op(node.op).callees[node.branch]].call_sites, node.op);
      }
      starts.push_back(position);
    }

    if (node.op.graph == 0) context = data.op(node.op).context;
    data.spans.try_emplace(context, position, position).first->second.second = position;
  }
}

void index_names(Schedule::Data& data) {
  for (int g = 0; g < std::ssize(data.graphs); ++g) {
    if (g > 0 && data.graphs[g].call_sites.empty()) continue;
    const std::vector<memory::Variable>& tensors = data.graph(g).tensors;
    for (int t = 0; t < std::ssize(tensors); ++t) {
      for (const std::string& name : tensors[t].names) {
        append_if_new(data.tensors_by_name[name], {g, t});
        append_if_new(data.tensors_by_name[data.scoped(g, name)], {g, t});
      }
    }
  }
}

}  // namespace

Schedule::Data::Data(std::shared_ptr<const memory::PlannedModule> planned_module)
    : planned(std::move(planned_module)) {
  const int64_t count = count_nodes(*planned);
  require<UnsupportedError>(count <= most_nodes,
                            "the schedule has more than {} nodes, too many to spell out\n"
                            "  It doubles with each nested loop. The program itself can still run.",
                            most_nodes);
  nodes.reserve(count);
  links.reserve(count);
  ScheduleExpander(*this).expand_main();
  ensure(std::ssize(nodes) == count, "the schedule has {} nodes, not {}", nodes.size(), count);
  index_nodes(*this);
  index_names(*this);
}

Schedule schedule(const Plan& plan) {
  require<InputError>(plan.internals != nullptr,
                      "this plan has no schedule: it does not come from a Trainer or a Predictor");
  return Schedule(std::make_shared<const Schedule::Data>(plan.internals));
}

}  // namespace taut::experimental
