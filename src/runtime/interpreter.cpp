#include "runtime/interpreter.hpp"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include "base/sample_error.hpp"
#include "ops/control_flow.hpp"
#include "runtime/interruption.hpp"

namespace taut {

// A forked process has no such thread, and would wait for it for ever.
Interpreter::~Interpreter() {
  if (mover_process_ != ::getpid()) std::ignore = mover_.release();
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
  if (poisons_) this->poison(arena, program.plan.arena_bytes);
}

void Interpreter::upload(const void* host, Location to, int64_t bytes) {
  unpoison(address(to), bytes);
  backend_.upload(host, address(to), bytes);
}

void Interpreter::run(Profiler* profiler) {
  profiler_ = profiler;
  if (profiler) profiler->begin_run();
  backend_.execute([this] { run_block(program_->main_block); });
  unpoison(slots_[Location::arena], program_->plan.arena_bytes);
  if (profiler) profiler->end_run();
}

void Interpreter::settle() {
  unpoison(slots_[Location::arena], program_->plan.arena_bytes);
  if (mover_) mover_->settle();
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
  backend_.upload(std::string(bytes, '\xff').data(), at, bytes);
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
  T value = 0;
  backend_.download(address(at), &value, sizeof value);
  return value;
}

void Interpreter::perform(const step::Run& step) {
  addresses_.clear();
  for (const Location location : step.locations) addresses_.push_back(address(location));
  const size_t operands = step.kernel->operand_strides.size();
  const Types& results = step.kernel->result_types;
  for (size_t i = 0; i < results.size(); ++i)
    begin_write(addresses_[operands + i], poisons_ ? results[i].byte_size() : 0);
  unpoison(addresses_.back(), step.kernel->scratch_bytes);
  const auto start = profiler_ ? Profiler::Clock::now() : Profiler::Clock::time_point();
  step.kernel->run({addresses_.data(), addresses_.data() + operands, addresses_.back()});
  if (profiler_) profiler_->add(step, start);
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
  const auto trips = read<int64_t>(step.trips);
  InterruptionWatch watch(trips);
  for (int64_t i = 0; i < trips && read<uint8_t>(step.condition); ++i) {
    // A step that has begun to update must finish, or the weights would be neither old nor new.
    if (!has_written_state_) watch.poll();
    try {
      require_trip_allowed(i, step.max_trips);
    } catch (Error& error) {
      add_context(error, "cannot finish the " + step.name);
      throw;
    }
    upload(&i, step.iteration, sizeof i);
    try {
      run_block(step.block);
    } catch (SampleError& error) {
      error.trip = i;
      throw;
    }
  }
}

void Interpreter::perform(const step::Transfer& step) {
  if (!mover_) mover_ = std::make_unique<Worker>(), mover_process_ = ::getpid();
  if (step.waits) {
    static const step::Run waiting = {std::make_shared<Kernel>(), {}, "wait for the offload file"};
    const auto start = Profiler::Clock::now();
    mover_->wait(tickets_[step.number]);
    if (profiler_) profiler_->add(waiting, start);
    return;
  }
  const auto& [home, bytes, is_store] = program_->spills.transfers[step.number];
  const Remote remote = home.external < 0 ? Remote{.file = spill_file_, .offset = home.offset}
                                          : state_->remotes[home.external];
  has_written_state_ |= is_store && home.external >= 0;
  if (!is_store) unpoison(address(step.memory), bytes);
  tickets_[step.number] =
      mover_->start(std::bind_front(&Remote::move, remote, address(step.memory), bytes, is_store));
}

}  // namespace taut
