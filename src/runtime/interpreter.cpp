#include "runtime/interpreter.hpp"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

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

void Interpreter::start(const Program& program, std::byte* arena, const Binding& state,
                        const File* spill_file, bool poison) {
  state_ = &state;
  spill_file_ = spill_file;
  tickets_.resize(program.spills.transfers.size());
  program_ = &program;
  poisons_ = poison;
  has_written_state_ = false;
  slots_ = {arena, arena + program.constants_offset()};
  slots_.insert(slots_.end(), state.memory.begin(), state.memory.end());
  slots_.resize(program.slot_count);
  if (!poisons_) return;
  this->poison(arena, program.plan.arena_bytes);
  synchronize();
}

void Interpreter::upload(const void* host, Location to, int64_t bytes) {
  unpoison(address(to), bytes);
  backend_.upload(host, address(to), bytes);
}

void Interpreter::run(Profiler* profiler) {
  profiler_ = profiler;
  if (profiler) profiler->begin_run();
  try {
    backend_.execute([this] { run_block(program_->main_block); });
    synchronize();
  } catch (...) {
    if (worker_) worker_->drain();
    unpoison(slots_[Location::arena], program_->plan.arena_bytes);
    // A check that was queued before this failure takes precedence over it.
    synchronize();
    throw;
  }
  unpoison(slots_[Location::arena], program_->plan.arena_bytes);
  if (profiler) profiler->end_run();
}

void Interpreter::synchronize() {
  const Status status = backend_.synchronize();
  if (status.check < 0) return checks_.clear();
  const QueuedCheck failed = std::exchange(checks_, {})[status.check];
  has_written_state_ = failed.follows_write_to_state;
  refuse(*failed.kernel, status.element);
}

void Interpreter::run_block(int block) {
  const auto& [steps, deaths] = program_->blocks[block];
  auto death = deaths.begin();
  for (size_t done = 0;; ++done) {
    for (; poisons_ && death != deaths.end() && death->steps == done; ++death) {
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
  if (poisons_) ASAN_UNPOISON_MEMORY_REGION(at, bytes);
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
  addresses_.clear();
  for (const Location location : step.locations) addresses_.push_back(address(location));
  std::byte* const* const results = addresses_.data() + kernel.operand_strides.size();
  const Addresses at = {addresses_.data(), results, addresses_.back(), std::ssize(checks_)};
  if (kernel.check) checks_.push_back({&kernel, has_written_state_});
  for (size_t i = 0; i < kernel.result_types.size(); ++i)
    begin_write(results[i], poisons_ ? kernel.result_types[i].byte_size() : 0);
  unpoison(at.scratch, kernel.scratch_bytes);
  const auto start = profiler_ ? Profiler::Clock::now() : Profiler::Clock::time_point();
  kernel.runs_on_host ? kernel.run(at) : backend_.launch(kernel, at);
  if (!profiler_) return;
  synchronize();
  profiler_->add(step, start);
}

void Interpreter::perform(const step::Bind& step) { slots_[step.slot] = address(step.to); }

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
    worker_->wait(tickets_[step.number]);
    if (profiler_) profiler_->add(waiting, start);
    return;
  }
  // A transfer bypasses the queue, so the work before it must be done, and must have passed.
  synchronize();
  const auto& [home, bytes, is_store] = program_->spills.transfers[step.number];
  const Remote remote = home.external < 0 ? Remote{.file = spill_file_, .offset = home.offset}
                                          : state_->remotes[home.external];
  has_written_state_ |= is_store && home.external >= 0;
  if (!is_store) unpoison(address(step.memory), bytes);
  tickets_[step.number] = worker_->start(std::bind_front(&Remote::move, remote, std::ref(backend_),
                                                         address(step.memory), bytes, is_store));
}

}  // namespace taut
