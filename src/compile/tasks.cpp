#include "compile/tasks.hpp"

#include <algorithm>
#include <utility>

#include "memory/in_place.hpp"
#include "memory/order.hpp"

namespace taut {

Place Tasks::new_buffer(const TensorType& type, const Ints& strides, const std::string& name) {
  Place place = {Place::Kind::buffer, type.dtype, std::ssize(buffers_), 0, intern(strides)};
  problem_.buffers.push_back({type.byte_size()});
  buffers_.push_back({.root = static_cast<int>(place.index)});
  add_name(place, name);
  return place;
}

Place Tasks::new_state(const TensorType& type, const Ints& strides, const std::string& name,
                       bool is_updated) {
  const auto index = static_cast<int>(state_.size());
  int64_t span = type.size() > 0;
  for (int axis = 0; axis < type.rank() && span > 0; ++axis)
    span += (type.shape[axis] - 1) * strides[axis];
  state_.push_back({{span * size_of(type.dtype), {name}, index}, is_updated});
  return {Place::Kind::state, type.dtype, index, 0, intern(strides)};
}

void Tasks::add_name(const Place& place, const std::string& name) {
  if (place.is_buffer() && !name.empty()) buffers_[place.index].names.push_back(name);
}

int64_t Tasks::bytes_of(const Place& place) const {
  return place.is_buffer() ? problem_.buffers[place.index].bytes
                           : state_[place.index].variable.bytes;
}

bool Tasks::is_updated_state(const Place& place) const {
  return place.kind == Place::Kind::state && state_[place.index].is_updated;
}

void Tasks::add(Task task) {
  const auto index = static_cast<int>(tasks_.size());
  if (task.kernel >= 0) {
    const int64_t scratch = kernels_.kernel(task.kernel)->scratch_bytes;
    task.results.push_back(
        scratch > 0 ? new_buffer({DType::u8, {scratch}}, {1}, std::string(memory::scratch_name))
                    : Place{Place::Kind::constant});
  }
  memory::Task& summary = problem_.tasks.emplace_back();
  summary.is_patient = task.is_patient;
  summary.is_urgent = task.is_urgent;
  summary.reuses = std::move(task.reuses);
  for (const Place& place : task.operands) {
    if (place.is_buffer()) summary.reads.push_back(static_cast<int>(place.index));
    if (is_updated_state(place)) state_[place.index].readers.push_back(index);
  }
  for (const Place& place : task.results) {
    if (place.kind == Place::Kind::state) state_[place.index].writer = index;
    if (!place.is_buffer()) continue;
    summary.writes.push_back(static_cast<int>(place.index));
    buffers_[place.index].writer = index;
  }
  order_.push_back(index);
  const size_t first = storages_.size();
  for (const auto* places : {&task.operands, &task.results}) {
    for (const Place& place : *places) {
      const auto number = place.kind == Place::Kind::constant ? 0 : static_cast<int>(place.index);
      storages_.push_back({place.kind, number, place.byte_offset()});
    }
  }
  tasks_.push_back(
      {std::move(task.op), task.kernel, first, first + task.operands.size(), storages_.size()});
}

void Tasks::add_copy(const TensorType& type, const Place& from, const Place& to,
                     const std::string& why) {
  if (type.size() == 0) return;
  // Other slices of the state lie in the gaps. A kernel of its own keeps this copy out of outlined
  // graphs, whose results cross as a whole.
  const bool has_gaps = bytes_of(to) != type.byte_size();
  const int kernel = kernels_.copy_kernel(type, *from.strides, *to.strides, !has_gaps);
  add({{.name = "copy" + why}, kernel, {from}, {to}});
}

void Tasks::keep(const Place& place) {
  if (place.is_buffer()) problem_.buffers[place.index].is_output = true;
}

void Tasks::add_gate(const Place& place) {
  const int task = place.is_buffer() ? buffers_[place.index].writer : -1;
  if (task < 0) return;
  gates_.push_back(task);
  tasks_[task].op.is_check = problem_.tasks[task].is_urgent = true;
}

void Tasks::schedule() {
  // One empty task stands for all the gates, so that the edges do not multiply.
  const auto all_gates = static_cast<int>(tasks_.size());
  problem_.tasks.push_back({.after = gates_});
  for (const State& state : state_) {
    if (state.writer < 0) continue;
    std::vector<int>& after = problem_.tasks[state.writer].after;
    after.push_back(all_gates);
    std::remove_copy(state.readers.begin(), state.readers.end(), std::back_inserter(after),
                     state.writer);
  }
  order_ = memory::choose_order(problem_);
  std::erase(order_, all_gates);
  problem_.tasks.pop_back();

  const std::vector<int> roots = memory::share_in_place(problem_, order_);
  for (size_t i = 0; i < roots.size(); ++i) buffers_[i].root = roots[i];
  tensors_.reserve(state_.size() + buffers_.size());
  for (State& state : state_) {
    const auto& [bytes, names, external] = state.variable;
    tensors_.push_back({bytes, std::exchange(state.variable.names, {}), external});
  }
  problem_.tasks = std::vector<memory::Task>();
}

int Tasks::tensor_of(Place::Kind kind, int64_t index) {
  if (kind != Place::Kind::buffer) return static_cast<int>(index);
  int& tensor = buffers_[buffers_[index].root].tensor;
  if (tensor < 0) {
    tensor = static_cast<int>(tensors_.size());
    tensors_.push_back({problem_.buffers[index].bytes});
  }
  for (std::string& name : buffers_[index].names) tensors_[tensor].names.push_back(std::move(name));
  buffers_[index].names.clear();
  return tensor;
}

memory::Operation Tasks::to_operation(StoredTask& task) {
  using Source = KernelTable::Argument::Source;
  memory::Operation op = std::move(task.op);
  KernelTable::Invocation invocation = {task.kernel};
  invocation.arguments.reserve(task.end - task.operands);
  for (size_t i = task.operands; i < task.end; ++i) {
    const auto [kind, index, byte_offset] = storages_[i];
    if (kind == Place::Kind::constant) {
      invocation.arguments.push_back({Source::constants, 0, byte_offset});
      continue;
    }
    const bool is_operand = i < task.results;
    memory::TensorList& tensors = is_operand ? op.operands : op.results;
    invocation.arguments.push_back({is_operand ? Source::operand : Source::result,
                                    static_cast<int>(tensors.size()), byte_offset});
    tensors.push_back(tensor_of(kind, index));
  }
  if (task.kernel >= 0) {
    op.code = kernels_.code_for(invocation);
    op.is_product = kernels_.kernel(task.kernel)->flops > 0;
    op.value = op.is_product ? 1000 : 0.1;
  }
  return op;
}

memory::Procedure Tasks::finish(std::string name, const Places& inputs, const Places& outputs) {
  memory::Procedure procedure = {std::move(name)};
  for (const Place& place : inputs) procedure.inputs.push_back(tensor_of(place));
  procedure.ops.reserve(order_.size());
  for (const int task : order_) procedure.ops.push_back(to_operation(tasks_[task]));
  for (const Place& place : outputs) procedure.outputs.push_back(tensor_of(place));
  procedure.tensors = std::move(tensors_);
  return procedure;
}

}  // namespace taut
