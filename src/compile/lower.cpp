#include "compile/lower.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/heap.hpp"
#include "compile/tasks.hpp"
#include "ir/prefetch.hpp"
#include "ir/search.hpp"
#include "ir/value_table.hpp"
#include "ops/communication.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Kind = memory::Operation::Kind;

/// What the graphs of one module share while they are lowered.
struct SharedTables {
  KernelTable& kernels;
  const std::set<std::string>& offloaded;
  Lowered out;
  std::map<std::pair<const Graph*, Kind>, int> graph_numbers;
};

std::string reason_for(const Node& node) {
  return node.origin ? fmt::format(" for {}", *node.origin) : "";
}

/// Returns a name such as "matmul", or "matmul+map".
std::string kind_of(const Node& node) {
  const Fused* fused = node.op.as<Fused>();
  return fused ? kind_of(only_node(fused->head)) + "+map" : std::string(node.op.name());
}

/// Only recomputation leaves markers in a graph that is lowered.
bool reads_marker(const Node& node) {
  return std::ranges::any_of(node.operands,
                             [](Value x) { return x.defined_by<Marker>() != nullptr; });
}

/// Returns a negative number unless a loop's count is a constant and its condition always holds.
int64_t fixed_trips(const Node& loop, const Graph& body) {
  const Value next = body.outputs[0].value;
  const bool goes_on = uniform_value(loop.operands[1]) == 1 &&
                       (next == body.inputs()[1] || uniform_value(next) == 1);
  const double trips = uniform_value(loop.operands[0]).value_or(-1);
  return goes_on && 0 <= trips && trips < 0x1p53 ? static_cast<int64_t>(trips) : -1;
}

/// The main graph's work before it is ordered.
struct MainTasks {
  Tasks tasks;
  Places inputs, outputs;
};

class Lowerer {
 public:
  Lowerer(const Graph& graph, SharedTables& shared)
      : graph_(graph),
        shared_(shared),
        tasks_(shared.kernels),
        uses_(use_counts(graph)),
        places_(graph),
        state_replaced_by_(graph) {}

  MainTasks lower_main() && {
    shared_.out.state.reserve(graph_.inputs().size());
    lower_nodes();
    for (const Output& output : graph_.outputs) {
      Place place = places_[output.value];
      if (!is_row_major(output.value.shape(), *place.strides) ||
          place.kind == Place::Kind::constant || tasks_.is_updated_state(place)) {
        place = copy(output.value);
      }
      if (output.name != output.value.name()) tasks_.add_name(place, output.name);
      add_output(place);
      shared_.out.output_offsets.push_back(place.byte_offset());
    }
    for (const Update& update : graph_.updates) finish_update(update);
    for (const Value gate : graph_.gates) tasks_.add_gate(places_[gate]);
    return {std::move(tasks_), inputs_, outputs_};
  }

  memory::Procedure lower_region(Kind user, std::string name) && {
    for (size_t i = 0; user == Kind::loop && i < graph_.outputs.size(); ++i) {
      carried_from_[graph_.outputs[i].value] = graph_.inputs()[i + 1];
    }
    lower_nodes();
    for (const Output& output : graph_.outputs) add_output(whole(output.value));
    // Only a loop's carried values belong to its body, which may overwrite them.
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (user != Kind::loop || i == 0 || i > outputs_.size()) tasks_.keep(inputs_[i]);
    }
    tasks_.schedule();
    if (user == Kind::loop) separate_carried_values();
    return tasks_.finish(std::move(name), inputs_, outputs_);
  }

 private:
  void lower_nodes() {
    std::vector<bool> updated(graph_.nodes().size());
    for (const auto& [state, value] : graph_.updates) {
      state_replaced_by_[value] = state;
      updated[state.node().position] = true;
    }
    for (const Value input : graph_.inputs()) {
      const Input& op = *input.defined_by<Input>();
      if (op.role == Role::data) {
        inputs_.push_back(places_[input] = new_buffer(input));
      } else {
        const bool is_updated = updated[input.node().position];
        const bool is_offloaded = shared_.offloaded.contains(input.name());
        const Ints strides =
            row_major_strides(op.part && !is_offloaded ? op.part->whole : input.shape());
        places_[input] = tasks_.new_state(input.type(), strides, input.name(), is_updated);
        shared_.out.state.push_back({.name = input.name(),
                                     .input = op,
                                     .is_updated = is_updated,
                                     .is_offloaded = is_offloaded});
      }
    }
    for (const auto& node : graph_.nodes()) {
      prefetch_ahead(graph_.nodes(), node->position);
      if (!node->op.as<Input>()) lower_node(*node);
    }
  }

  void lower_node(Node& node) {
    const auto is_empty = [](const TensorType& type) { return type.size() == 0; };
    if (std::all_of(node.types.begin(), node.types.end(), is_empty)) {
      for (const Value y : node.results()) places_[y] = new_buffer(y);
    } else if (const auto* constant = node.op.as<Constant>()) {
      const Tensor& value = constant->value;
      places_[node.result()] = {Place::Kind::constant, value.dtype(),
                                shared_.kernels.add_constant(value), 0,
                                tasks_.intern(row_major_strides(value.shape()))};
    } else if (node.op.as<Marker>()) {
      places_[node.result()] = places_[node.operands[0]];
    } else if (is_view(node.op)) {
      lower_view(node);
    } else if (runs_subgraphs(node.op)) {
      lower_call(node);
    } else {
      lower_kernel(node);
    }
  }

  void lower_view(Node& node) {
    const Value x = node.operands[0], y = node.result();
    Place place = places_[x];
    if (const std::optional<View> view =
            view_through(node.op, x.shape(), {place.offset, *place.strides})) {
      place.offset = view->offset;
      place.strides = tasks_.intern(view->strides);
    } else {
      place = copy(x);
      place.strides = tasks_.intern(row_major_strides(y.shape()));
    }
    tasks_.add_name(places_[y] = place, y.name());
  }

  int number_of(const Graph& region, Kind user) {
    std::vector<memory::Procedure>& graphs = shared_.out.module.graphs;
    const auto [known, is_new] =
        shared_.graph_numbers.emplace(std::pair(&region, user), graphs.size());
    const int number = known->second;
    if (!is_new) return number;
    graphs.emplace_back();
    const std::string name = region.name.empty() ? fmt::format("graph{}", number) : region.name;
    memory::Procedure procedure = Lowerer(region, shared_).lower_region(user, name);
    graphs[number] = std::move(procedure);
    return number;
  }

  void lower_call(Node& node) {
    const Loop* loop = node.op.as<Loop>();
    Tasks::Task task = {{.kind = loop               ? Kind::loop
                                 : node.op.as<If>() ? Kind::branch
                                                    : Kind::call,
                         .name = std::string(node.op.name()) + reason_for(node)}};
    for (const Region& region : node.op.regions()) {
      task.op.callees.push_back(number_of(*region, task.op.kind));
    }
    for (const Value x : node.operands) task.operands.push_back(whole(x));
    for (const Value y : node.results()) task.results.push_back(places_[y] = new_buffer(y));

    if (loop) {
      task.op.code = static_cast<int>(shared_.out.trip_counts.size());
      shared_.out.trip_counts.push_back({loop->max_trips, fixed_trips(node, *loop->body)});
      for (size_t i = 0; i < task.results.size(); ++i) {
        const Place& initial = task.operands[i + 2];
        const auto is_it = [&](const Place& other) { return other.shares_storage(initial); };
        if (std::count_if(task.operands.begin(), task.operands.end(), is_it) == 1) {
          allow_reuse(task, task.results[i], initial);
        }
      }
    }
    task.is_patient = reads_marker(node);
    tasks_.add(std::move(task));
  }

  void lower_kernel(Node& node) {
    std::vector<Ints> strides;
    strides.reserve(node.operands.size());
    for (const Value x : node.operands) strides.push_back(*places_[x].strides);
    // With one initializer for all fields, GCC 12 would free the name twice if this throws.
    Tasks::Task task;
    const bool may_pack = node.operands.size() > 1 && is_fixed(places_[node.operands[1]]);
    task.kernel = shared_.kernels.kernel_for(node, strides, may_pack);
    if (may_pack && !same_strides(node.operands[1].shape(), strides[1],
                                  shared_.kernels.kernel(task.kernel)->operand_strides[1]))
      task.kernel = shared_.kernels.kernel_for(node, strides, false);
    task.op.name = kind_of(node) + reason_for(node);
    const Kernel& kernel = *shared_.kernels.kernel(task.kernel);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value x = node.operands[i];
      const Ints& needed = kernel.operand_strides[i];
      const bool suits = same_strides(x.shape(), strides[i], needed) &&
                         is_aligned(places_[x], kernel.operand_alignment);
      task.operands.push_back(suits ? places_[x] : copy(x, needed));
    }
    if (kernel.packing) task.operands[1] = packed(task.operands[1], *kernel.packing);

    const bool into_state = can_write_state(node, kernel, task.operands);
    for (const Value y : node.results()) {
      places_[y] = into_state
                       ? places_[state_replaced_by_[y]]
                       : tasks_.new_buffer(y.type(), kernel.result_strides[y.index()], y.name());
      task.results.push_back(places_[y]);
    }
    // A carried value that stays where it was, such as an accumulator, needs no second place.
    std::vector<Kernel::InPlace> pairs = kernel.in_place;
    std::ranges::stable_partition(pairs, [&](Kernel::InPlace pair) {
      const auto carried = carried_from_.find(node.result(pair.result));
      return carried != carried_from_.end() && carried->second == node.operands[pair.operand];
    });
    for (const auto [result, operand] : pairs) {
      if (can_overwrite(node, kernel, task.operands, result, task.operands[operand])) {
        allow_reuse(task, task.results[result], task.operands[operand]);
      }
    }
    task.is_patient = reads_marker(node);
    // The update of a slice with gaps seems to take memory, but is copied back at once.
    const Value replaced = state_replaced_by_[node.result()];
    task.is_urgent = !into_state && replaced && replaced.defined_by<Input>()->part;
    if (node.op.as<StartCollective>()) task.op.pins_results = true;
    tasks_.add(std::move(task));
  }

  bool is_aligned(const Place& place, int64_t bytes) const {
    // A slice of a weight may start anywhere in the whole weight.
    const bool is_slice =
        place.kind == Place::Kind::state && shared_.out.state[place.index].input.part;
    return bytes == 1 || (!is_slice && place.byte_offset() % bytes == 0);
  }

  bool is_fixed(const Place& place) const {
    return place.kind == Place::Kind::state &&
           shared_.out.state[place.index].input.role == Role::fixed;
  }

  Place packed(const Place& weight, const Packing& packing) {
    const auto [known, is_new] =
        packed_.try_emplace({weight.index, weight.byte_offset(), packing.layout});
    if (!is_new) return known->second;
    Program::State state = shared_.out.state[weight.index];
    state.packing = packing, state.offset = weight.byte_offset();
    shared_.out.state.push_back(state);
    return known->second = tasks_.new_state({DType::u8, {packing.bytes}}, {1}, state.name, false);
  }

  void allow_reuse(Tasks::Task& task, const Place& write, const Place& read) const {
    if (write.is_buffer() && read.is_buffer() && tasks_.bytes_of(write) == tasks_.bytes_of(read)) {
      task.reuses.push_back({static_cast<int>(write.index), static_cast<int>(read.index)});
    }
  }

  /// Whether the kernel may put a result at the start of `storage`. Every operand that lies there
  /// must allow it: x + transpose(x) cannot overwrite x.
  static bool can_overwrite(const Node& node, const Kernel& kernel, const Places& operands,
                            size_t result, const Place& storage) {
    const TensorType& type = node.types[result];
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].shares_storage(storage)) continue;
      const auto allows = [&](Kernel::InPlace pair) {
        return pair.result == result && pair.operand == i;
      };
      if (std::none_of(kernel.in_place.begin(), kernel.in_place.end(), allows) ||
          node.operands[i].type() != type || operands[i].offset != 0 ||
          !same_strides(type.shape, *operands[i].strides, kernel.result_strides[result])) {
        return false;
      }
    }
    return true;
  }

  /// A node writes state directly if its results have no other use, and it reads no state that
  /// another node replaces. Then no task ever waits for a writer of state, so none can deadlock.
  bool can_write_state(Node& node, const Kernel& kernel, const Places& operands) const {
    if (kernel.ignores_gate || uses_[node.position] != std::ssize(node.types)) return false;
    std::set<int64_t> own;
    for (const Value y : node.results()) {
      const Value state = state_replaced_by_[y];
      if (!state || !is_row_major(y.shape(), kernel.result_strides[y.index()]) ||
          !is_row_major(y.shape(), *places_[state].strides) ||
          !can_overwrite(node, kernel, operands, y.index(), places_[state])) {
        return false;
      }
      own.insert(places_[state].index);
    }
    return std::none_of(operands.begin(), operands.end(), [&](const Place& operand) {
      return tasks_.is_updated_state(operand) && !own.contains(operand.index);
    });
  }

  Place new_buffer(Value x) {
    return tasks_.new_buffer(x.type(), row_major_strides(x.shape()), x.name());
  }

  Place copy(Value x, const Ints& strides) {
    Place to = tasks_.new_buffer(x.type(), strides, x.name());
    tasks_.add_copy(x.type(), places_[x], to, reason_for(x.node()));
    return to;
  }
  Place copy(Value x) { return copy(x, row_major_strides(x.shape())); }

  /// Returns x as a row-major tensor of its own, rather than a view of a part of one.
  Place whole(Value x) {
    const Place& place = places_[x];
    const bool is_whole = place.kind != Place::Kind::constant &&
                          tasks_.bytes_of(place) == x.type().byte_size() &&
                          is_row_major(x.shape(), *place.strides);
    return is_whole ? place : copy(x);
  }

  void add_output(const Place& place) {
    tasks_.keep(place);
    outputs_.push_back(place);
  }

  void finish_update(const Update& update) {
    const Place state = places_[update.state];
    if (tasks_.is_written(state) || update.value == update.state) return;
    Place source = places_[update.value];
    if (tasks_.is_updated_state(source)) source = copy(update.value);
    tasks_.add_copy(update.value.type(), source, state, reason_for(update.value.node()));
  }

  /// Makes each output of a loop's body the input that it replaces, or a tensor of its own.
  void separate_carried_values() {
    std::set<int> taken;
    for (const Place& input : inputs_) taken.insert(tasks_.tensor_of(input));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const int tensor = tasks_.tensor_of(outputs_[i]);
      if (tensor == tasks_.tensor_of(inputs_[i + 1]) || taken.insert(tensor).second) continue;
      const Value carried = graph_.outputs[i].value;
      const Place own = new_buffer(carried);
      tasks_.add_copy(carried.type(), outputs_[i], own, " of a carried value");
      outputs_[i] = own;
    }
  }

  const Graph& graph_;
  SharedTables& shared_;
  Tasks tasks_;
  std::vector<int> uses_;
  ValueTable<Place> places_;
  /// The state that each update replaces, and in a loop's body the input that each output replaces.
  ValueTable<Value> state_replaced_by_;
  std::unordered_map<Value, Value> carried_from_;
  Places inputs_, outputs_;
  /// The packed copies, by their state, offset and layout.
  std::map<std::tuple<int64_t, int64_t, std::string>, Place> packed_;
};

}  // namespace

Lowered lower(Graph graph, KernelTable& kernels, const std::set<std::string>& offloaded) {
  SharedTables shared = {kernels, offloaded};
  shared.out.module.graphs.emplace_back();
  auto [tasks, inputs, outputs] = Lowerer(graph, shared).lower_main();
  const bool accumulates = graph.accumulates, trims = is_large(graph);
  graph = Graph();
  if (trims) trim_heap();
  tasks.schedule();
  memory::Procedure& main = shared.out.module.graphs[0] = tasks.finish("main", inputs, outputs);
  for (auto op = main.ops.rbegin(); accumulates && op != main.ops.rend(); ++op) {
    if (op->kind == Kind::loop) break;
    op->context = memory::Context::accumulate_outer;
  }
  return std::move(shared.out);
}

}  // namespace taut
