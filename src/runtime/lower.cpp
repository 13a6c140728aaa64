#include "runtime/lower.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/search.hpp"
#include "ops/constant.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

bool same_storage(const Place& a, const Place& b) {
  return a.memory == b.memory && a.index == b.index;
}

class Lowerer {
 public:
  Lowerer(const Graph& graph, Backend& backend)
      : graph_(graph), backend_(backend), uses_(use_counts(graph)) {}

  Lowered lower() && {
    for (const Value input : graph_.inputs()) place_input(input);
    for (const auto& [state, value] : graph_.updates) {
      state_replaced_by_[value] = state;
      state_use_[places_.at(state).memory];
    }
    for (const auto& node : graph_.nodes()) {
      if (!node->op.as<Input>()) lower_node(*node);
    }
    for (const Output& output : graph_.outputs) keep_output(output.value);
    for (const Update& update : graph_.updates) finish_update(update);
    order_state_writes();
    return std::move(out_);
  }

 private:
  /// The tasks that touch one piece of state that is updated.
  struct StateUse {
    std::vector<int> readers;
    int writer = -1;
  };

  Place new_buffer(const TensorType& type, const Ints& strides, const std::string& name) {
    Place place = {Location::arena, -1, type.dtype, {0, strides}};
    if (type.size() == 0) return place;
    place.index = static_cast<int>(out_.problem.buffers.size());
    out_.problem.buffers.push_back({type.byte_size(), false, name});
    return place;
  }

  static bool is_buffer(const Place& place) {
    return place.memory == Location::arena && place.index >= 0;
  }
  bool is_updated_state(const Place& place) const { return state_use_.contains(place.memory); }

  void place_input(Value input) {
    const Role role = input.defined_by<Input>()->role;
    const Ints strides = row_major_strides(input.shape());
    if (role == Role::data) {
      places_[input] = new_buffer(input.type(), strides, input.name());
      out_.inputs.emplace_back(input, places_[input]);
    } else {
      const int memory = Location::first_state + static_cast<int>(out_.state.size());
      places_[input] = {memory, -1, input.dtype(), {0, strides}};
      out_.state.push_back({input.name(), input.type(), role});
    }
  }

  void lower_node(Node& node) {
    const auto is_empty = [](const TensorType& type) { return type.size() == 0; };
    if (std::all_of(node.types.begin(), node.types.end(), is_empty)) {
      for (const Value y : node.results()) {
        places_[y] = new_buffer(y.type(), row_major_strides(y.shape()), y.name());
      }
    } else if (const auto* constant = node.op.as<Constant>()) {
      const Tensor& value = constant->value;
      places_[node.result()] = {Location::constants,
                                static_cast<int>(out_.constants.size()),
                                value.dtype(),
                                {0, row_major_strides(value.shape())}};
      out_.constants.push_back(value);
    } else if (is_view(node.op)) {
      lower_view(node);
    } else {
      lower_kernel(node);
    }
  }

  void lower_view(Node& node) {
    const Value x = node.operands[0];
    Place place = places_.at(x);
    if (const std::optional<View> view = view_through(node.op, x.shape(), place.view)) {
      place.view = *view;
    } else {
      place = copy(x, row_major_strides(x.shape()));
      place.view.strides = row_major_strides(node.result().shape());
    }
    places_[node.result()] = place;
  }

  void lower_kernel(Node& node) {
    std::vector<Ints> strides;
    for (const Value x : node.operands) strides.push_back(places_.at(x).view.strides);
    Lowered::Call call = {backend_.kernel_for(node, strides), {}, node.op.name(), node.origin};

    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value x = node.operands[i];
      const Ints& needed = call.kernel.operand_strides[i];
      call.places.push_back(same_strides(x.shape(), strides[i], needed) ? places_.at(x)
                                                                        : copy(x, needed));
      call.largest_tensor_bytes = std::max(call.largest_tensor_bytes, x.type().byte_size());
    }

    const bool into_state = can_write_state(node, call);
    std::vector<memory::Reuse> reuses;
    for (const Value y : node.results()) {
      const Place place =
          into_state ? places_.at(state_replaced_by_.at(y))
                     : new_buffer(y.type(), call.kernel.result_strides[y.index()], y.name());
      call.places.push_back(places_[y] = place);
      call.largest_tensor_bytes = std::max(call.largest_tensor_bytes, y.type().byte_size());
    }
    for (const auto [result, operand] : call.kernel.in_place) {
      const Place &write = places_.at(node.result(result)), &read = call.places[operand];
      if (is_buffer(write) && is_buffer(read) && can_overwrite(node, call, result, read) &&
          out_.problem.buffers[read.index].bytes == node.types[result].byte_size()) {
        reuses.push_back({write.index, read.index});
      }
    }
    add_task(std::move(call), std::move(reuses));
  }

  /// Whether the kernel may put a result at the start of `storage`. Every operand that lies there
  /// must allow it: x + transpose(x) cannot overwrite x.
  static bool can_overwrite(const Node& node, const Lowered::Call& call, size_t result,
                            const Place& storage) {
    const Kernel& kernel = call.kernel;
    const TensorType& type = node.types[result];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Place& operand = call.places[i];
      if (!same_storage(operand, storage)) continue;
      const auto allows = [&](Kernel::InPlace pair) {
        return pair.result == result && pair.operand == i;
      };
      if (std::none_of(kernel.in_place.begin(), kernel.in_place.end(), allows) ||
          node.operands[i].type() != type || operand.view.offset != 0 ||
          !same_strides(type.shape, operand.view.strides, kernel.result_strides[result])) {
        return false;
      }
    }
    return true;
  }

  /// A node writes state directly if its results have no other use, and it reads no state that
  /// another node replaces. Then no task ever waits for a writer of state, so none can deadlock.
  bool can_write_state(Node& node, const Lowered::Call& call) const {
    if (uses_[node.position] != std::ssize(node.types)) return false;
    std::vector<int> own;
    for (const Value y : node.results()) {
      const auto state = state_replaced_by_.find(y);
      if (state == state_replaced_by_.end() ||
          !is_row_major(y.shape(), call.kernel.result_strides[y.index()]) ||
          !can_overwrite(node, call, y.index(), places_.at(state->second))) {
        return false;
      }
      own.push_back(places_.at(state->second).memory);
    }
    return std::none_of(call.places.begin(), call.places.end(), [&](const Place& operand) {
      return is_updated_state(operand) && std::count(own.begin(), own.end(), operand.memory) == 0;
    });
  }

  void add_task(Lowered::Call call, std::vector<memory::Reuse> reuses = {}) {
    const int index = static_cast<int>(out_.calls.size());
    call.places.push_back(new_buffer({DType::u8, {call.kernel.scratch_bytes}}, {1}, "scratch"));
    memory::Task task = {.reuses = std::move(reuses)};
    for (size_t i = 0; i < call.places.size(); ++i) {
      const Place& place = call.places[i];
      const bool is_operand = i < call.kernel.operand_strides.size();
      if (is_buffer(place)) {
        (is_operand ? task.reads : task.writes).push_back(place.index);
        if (!is_operand) writer_of_[place.index] = index;
      } else if (is_updated_state(place) && is_operand) {
        state_use_[place.memory].readers.push_back(index);
      } else if (is_updated_state(place)) {
        state_use_[place.memory].writer = index;
      }
    }
    out_.problem.tasks.push_back(std::move(task));
    out_.calls.push_back(std::move(call));
  }

  void copy_between(Value x, const Place& from, const Place& to) {
    if (x.size() == 0) return;
    add_task({backend_.copy_kernel(x.type(), from.view.strides, to.view.strides),
              {from, to},
              "copy",
              x.node().origin});
  }

  Place copy(Value x, const Ints& strides) {
    Place to = new_buffer(x.type(), strides, x.name());
    copy_between(x, places_.at(x), to);
    return to;
  }

  void keep_output(Value x) {
    Place place = places_.at(x);
    if (!is_row_major(x.shape(), place.view.strides) || is_updated_state(place)) {
      place = copy(x, row_major_strides(x.shape()));
    }
    if (is_buffer(place)) out_.problem.buffers[place.index].is_output = true;
    out_.outputs.push_back(place);
  }

  void finish_update(const Update& update) {
    const Place state = places_.at(update.state);
    if (state_use_.at(state.memory).writer >= 0 || update.value == update.state) return;
    Place source = places_.at(update.value);
    if (is_updated_state(source)) source = copy(update.value, state.view.strides);
    copy_between(update.value, source, state);
  }

  void order_state_writes() {
    std::vector<int> gates;
    for (const Value gate : graph_.gates) {
      const Place& place = places_.at(gate);
      if (is_buffer(place) && writer_of_.contains(place.index)) {
        gates.push_back(writer_of_.at(place.index));
      }
    }
    for (const auto& [memory, use] : state_use_) {
      if (use.writer < 0) continue;
      std::vector<int>& after = out_.problem.tasks[use.writer].after;
      after.insert(after.end(), gates.begin(), gates.end());
      after.insert(after.end(), use.readers.begin(), use.readers.end());
      std::erase(after, use.writer);
    }
  }

  const Graph& graph_;
  Backend& backend_;
  std::vector<int> uses_;
  Lowered out_;
  std::unordered_map<Value, Place> places_;
  std::unordered_map<Value, Value> state_replaced_by_;
  /// By memory.
  std::map<int, StateUse> state_use_;
  /// The task that writes each buffer.
  std::unordered_map<int, int> writer_of_;
};

}  // namespace

Lowered lower(const Graph& graph, Backend& backend) { return Lowerer(graph, backend).lower(); }

}  // namespace taut
