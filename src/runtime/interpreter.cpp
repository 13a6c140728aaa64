#include "runtime/interpreter.hpp"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/sample_error.hpp"
#include "ops/control_flow.hpp"
#include "runtime/interruption.hpp"

namespace taut {
namespace {

// This bounds the queue of a long loop, and so how long an interruption has to wait for it.
constexpr int64_t most_queued_trips = 256;

/// The check's reference evaluation makes the message, so that all back ends give the same.
[[noreturn]] void refuse(const Kernel& check, int64_t element) {
  const TensorType operand = {check.operand_types[0].dtype}, result = {check.result_types[0].dtype};
  int64_t unused = 0;
  const In x = {{operand.dtype, &element}, &operand};
  const Out y = {{result.dtype, &unused}, &result};
  if (check.check) check.check->evaluate({{&x, 1}, {&y, 1}});
  fail_internally("a kernel has refused a value that its check allows");
}

}  // namespace

// A forked process has no such thread, and would wait for it for ever.
Interpreter::~Interpreter() {
  if (worker_process_ != ::getpid()) std::ignore = worker_.release();
}

void Interpreter::run(const Setup& setup, const std::vector<Tensor>& inputs,
                      std::vector<Tensor>& outputs) {
  const Program& program = *setup.program;
  setup_ = setup;
  has_written_state_ = false;
  tickets_.resize(program.spills.transfers.size());
  slots_ = {setup.arena, setup.arena + program.constants_offset()};
  slots_.insert(slots_.end(), setup.state->memory.begin(), setup.state->memory.end());
  slots_.resize(program.slot_count);
  if (setup.poisons) {
    poison(setup.arena, program.plan.arena_bytes);
    synchronize();
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::byte* const to = address(program.inputs[i].location);
    unpoison(to, inputs[i].byte_size());
    backend_.upload(inputs[i].data(), to, inputs[i].byte_size());
  }
  if (setup.profiler) setup.profiler->begin_run();
  try {
    backend_.execute([&] { run_block(program.main_block); });
    synchronize();
  } catch (...) {
    if (worker_) worker_->drain();
    unpoison(setup.arena, program.plan.arena_bytes);
    // A check that was queued before this failure takes precedence over it.
    synchronize();
    throw;
  }
  unpoison(setup.arena, program.plan.arena_bytes);
  if (setup.profiler) setup.profiler->end_run();
  for (size_t i = 0; i < outputs.size(); ++i) {
    backend_.download(address(program.outputs[i].location), outputs[i].mutable_data(),
                      outputs[i].byte_size());
  }
}

void Interpreter::synchronize() {
  const Status status = backend_.synchronize();
  if (status.check < 0) return checks_.clear();
  const QueuedCheck failed = std::exchange(checks_, {})[status.check];
  has_written_state_ = failed.follows_write_to_state;
  refuse(*failed.kernel, status.element);
}

void Interpreter::run_block(int block) {
  const auto& [steps, deaths] = setup_.program->blocks[block];
  auto death = deaths.begin();
  for (size_t done = 0;; ++done) {
    for (; setup_.poisons && death != deaths.end() && death->steps == done; ++death) {
      poison(address(death->location), death->bytes);
    }
    if (done == steps.size()) return;
    std::visit([this](const auto& step) { perform(step); }, steps[done]);
  }
}

void Interpreter::poison(std::byte* at, int64_t bytes) {
  unpoison(at, bytes);
  backend_.fill(at, bytes, -1);
  ASAN_POISON_MEMORY_REGION(at, bytes);
}

void Interpreter::unpoison(std::byte* at, int64_t bytes) const {
  if (setup_.poisons) ASAN_UNPOISON_MEMORY_REGION(at, bytes);
}

void Interpreter::begin_write(std::byte* at, int64_t bytes) {
  // A called graph writes through its slots, so only the address tells.
  has_written_state_ |=
      std::less()(at, slots_[Location::arena]) || std::less()(slots_[Location::constants], at);
  unpoison(at, bytes);
}

template <class T>
T Interpreter::read(Location at) {
  synchronize();
  T value = 0;
  backend_.download(address(at), &value, sizeof value);
  return value;
}

void Interpreter::perform(const step::Run& step) {
  const Kernel& kernel = *step.kernel;
  if (kernel.runs_on_host) synchronize();
  if (addresses_.size() < step.locations.size()) addresses_.resize(step.locations.size());
  const auto end = std::ranges::transform(step.locations, addresses_.begin(), [&](Location at) {
                     return address(at);
                   }).out;
  std::byte* const* const results = addresses_.data() + kernel.operand_strides.size();
  const Addresses at = {addresses_.data(), results, end[-1], std::ssize(checks_)};
  if (kernel.check) checks_.push_back({&kernel, has_written_state_});
  for (size_t i = 0; i < kernel.result_types.size(); ++i)
    begin_write(results[i], setup_.poisons ? kernel.result_types[i].byte_size() : 0);
  unpoison(at.scratch, kernel.scratch_bytes);
  const auto start = setup_.profiler ? Profiler::Clock::now() : Profiler::Clock::time_point();
  kernel.runs_on_host ? kernel.run(at) : backend_.launch(kernel, at);
  if (!setup_.profiler) return;
  synchronize();
  setup_.profiler->add(step, start);
}

void Interpreter::perform(const step::Bind& step) {
  for (int slot = step.first_slot; const Location& to : step.to) slots_[slot++] = address(to);
}

void Interpreter::perform(const step::Copy& step) {
  std::byte *const from = address(step.from), *const to = address(step.to);
  if (from == to) return;
  begin_write(to, step.bytes);
  backend_.copy(from, to, step.bytes);
}

void Interpreter::perform(const step::Swap& step) {
  std::swap(slots_[step.first_slot], slots_[step.second_slot]);
}

void Interpreter::perform(const step::Call& step) { run_block(step.block); }

void Interpreter::perform(const step::Branch& step) {
  run_block(read<uint8_t>(step.condition) ? step.then_block : step.else_block);
}

void Interpreter::perform(const step::Repeat& step) {
  const bool is_fixed = step.counts.fixed >= 0;
  const int64_t trips = is_fixed ? step.counts.fixed : read<int64_t>(step.trips);
  InterruptionWatch watch(trips);
  for (int64_t i = 0; i < trips && (is_fixed || read<uint8_t>(step.condition)); ++i) {
    if ((i + 1) % most_queued_trips == 0) synchronize();
    // A step that has begun to update must finish, or the weights would be neither old nor new.
    if (!has_written_state_) watch.poll();
    try {
      require_trip_allowed(i, step.counts.limit);
    } catch (Error& error) {
      add_context(error, "cannot finish the " + step.name);
      throw;
    }
    unpoison(address(step.iteration), sizeof i);
    backend_.fill(address(step.iteration), sizeof i, i);
    try {
      run_block(step.block);
    } catch (SampleError& error) {
      error.trip = i;
      throw;
    }
  }
}

void Interpreter::perform(const step::Transfer& step) {
  if (!worker_) worker_ = std::make_unique<Worker>(), worker_process_ = ::getpid();
  if (step.waits) {
    static const step::Run waiting = {std::make_shared<Kernel>(), {}, "wait for the offload file"};
    const auto start = Profiler::Clock::now();
    backend_.start();
    worker_->wait(tickets_[step.number]);
    if (setup_.profiler) setup_.profiler->add(waiting, start);
    return;
  }
  // A transfer bypasses the queue, so the work before it must be done, and must have passed.
  synchronize();
  const auto& [home, bytes, is_store] = setup_.program->spills.transfers[step.number];
  const Remote remote = home.external < 0
                            ? Remote{.space = setup_.spill_space, .offset = home.offset}
                            : setup_.state->remotes[home.external];
  has_written_state_ |= is_store && home.external >= 0;
  if (!is_store) unpoison(address(step.memory), bytes);
  tickets_[step.number] = worker_->start(std::bind_front(&Remote::move, remote, std::ref(backend_),
                                                         address(step.memory), bytes, is_store));
}

}  // namespace taut
