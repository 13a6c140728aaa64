#include "runtime/executor.hpp"

namespace taut {

void Executor::offload_to(const std::optional<std::string>& folder) {
  state_.offload_to(folder);
  spill_space_.emplace(backend_, folder);
}

Binding Executor::bind(const Program& program, int64_t budget) {
  if (spill_space_) spill_space_->reserve(program.spills.file_bytes);
  const int64_t room = budget - program.plan.total_bytes;
  if (arena_bytes_ - program.own_bytes() + state_.unused_bytes(program) > room) free_arena();
  return state_.bind(program, room);
}

void Executor::free_arena() {
  arena_.reset();
  uploaded_.reset();
  arena_bytes_ = -1;
}

void Executor::prepare_arena(const Program& program) {
  if (program.own_bytes() > arena_bytes_) {
    // The old one goes first, so that the two never exist together.
    free_arena();
    arena_ = backend_.allocate(program.own_bytes());
    arena_bytes_ = program.own_bytes();
  }
  if (uploaded_.lock() == program.constants) return;
  uploaded_.reset();
  for (const auto& [offset, value] : *program.constants)
    upload_in_pieces(backend_, bytes_of(value), arena_.get() + program.constants_offset() + offset);
  uploaded_ = program.constants;
}

std::vector<Tensor> Executor::run(const Program& program, const Binding& binding,
                                  const std::vector<Tensor>& inputs, Profiler* profiler) {
  state_.require_usable();
  prepare_arena(program);
  ensure(inputs.size() == program.inputs.size(), "a program got the wrong number of inputs");
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Program::Port& port = program.inputs[i];
    ensure(inputs[i].dtype() == port.type.dtype && inputs[i].shape() == port.type.shape,
           "the input \"{}\" is not {}", port.name, port.type);
  }
  // The outputs are allocated first, so that nothing can fail once state has been written.
  std::vector<Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const Program::Port& port : program.outputs) {
    outputs.emplace_back(port.type.dtype, port.type.shape);
  }

  const OffloadSpace* const spill_space = spill_space_ ? &*spill_space_ : nullptr;
  try {
    interpreter_.run({&program, arena_.get(), &binding, spill_space, profiler, poison_arena},
                     inputs, outputs);
  } catch (...) {
    if (interpreter_.has_written_state()) state_.mark_lost();
    throw;
  }
  return outputs;
}

}  // namespace taut
