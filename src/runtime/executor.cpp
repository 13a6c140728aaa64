#include "runtime/executor.hpp"

#include "base/strides.hpp"

namespace taut {

std::byte* Executor::state_memory(const std::string& name, const TensorType& type) {
  if (!has_state(name)) state_.emplace(name, State{type, backend_.allocate(type.byte_size())});
  const State& state = state_.at(name);
  ensure(state.type == type, "the state \"{}\" is {}, not {}", name, state.type, type);
  return state.memory.get();
}

Executor::Binding Executor::bind(const Program& program) {
  Binding binding;
  for (const Program::State& state : program.state) {
    const auto& [type, role, part, formula] = state.input;
    if (!state.is_needed || state.is_prepared()) {
      binding.push_back(nullptr);
    } else if (part) {
      const int64_t first = part->first * row_major_strides(part->whole)[part->axis];
      binding.push_back(state_memory(state.name, {type.dtype, part->whole}) +
                        first * size_of(type.dtype));
    } else {
      binding.push_back(state_memory(state.name, type));
    }
  }
  return binding;
}

Tensor Executor::read_state(const std::string& name) const {
  const State& state = state_.at(name);
  Tensor value(state.type.dtype, state.type.shape);
  backend_.download(state.memory.get(), value.mutable_data(), value.byte_size());
  return value;
}

Tensor Executor::view_state(const std::string& name) const {
  const State& state = state_.at(name);
  return backend_.view(state.memory, state.type);
}

void Executor::write_state(const std::string& name, const Tensor& value) {
  backend_.upload(value.data(), state_memory(name, type_of(value)), value.byte_size());
}

void Executor::prepare_arena(int64_t bytes) {
  if (bytes <= arena_bytes_) return;
  // The old one goes first, so that the two never exist together.
  arena_.reset();
  arena_bytes_ = -1;
  arena_ = backend_.allocate(bytes);
  arena_bytes_ = bytes;
}

std::vector<Tensor> Executor::run(const Program& program, const Binding& binding,
                                  const std::vector<Tensor>& inputs, Profiler* profiler) {
  prepare_arena(program.plan.arena_bytes);
  interpreter_.start(program, arena_.get(), binding, poison_arena);

  ensure(inputs.size() == program.inputs.size(), "a program got the wrong number of inputs");
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Program::Port& port = program.inputs[i];
    ensure(inputs[i].dtype() == port.type.dtype && inputs[i].shape() == port.type.shape,
           "the input \"{}\" is not {}", port.name, port.type);
    backend_.upload(inputs[i].data(), interpreter_.address(port.location), inputs[i].byte_size());
  }
  // Before the steps, so that nothing can fail once state has been written.
  std::vector<Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const Program::Port& port : program.outputs) {
    outputs.emplace_back(port.type.dtype, port.type.shape);
  }

  interpreter_.run(profiler);
  for (size_t i = 0; i < outputs.size(); ++i) {
    backend_.download(interpreter_.address(program.outputs[i].location), outputs[i].mutable_data(),
                      outputs[i].byte_size());
  }
  return outputs;
}

}  // namespace taut
