#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backend/backend.hpp"
#include "runtime/profiler.hpp"
#include "runtime/program.hpp"
#include "runtime/state_store.hpp"
#include "runtime/worker.hpp"

namespace taut {

/// Runs the steps of programs. It keeps its tables between runs, so that a step allocates nothing.
class Interpreter {
 public:
  explicit Interpreter(Backend& backend) : backend_(backend) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  /// What a run works with. The spill file and the profiler may be null.
  struct Setup {
    const Program* program = nullptr;
    std::byte* arena = nullptr;
    const Binding* state = nullptr;
    const OffloadSpace* spill_space = nullptr;
    Profiler* profiler = nullptr;
    /// See Executor::poison_arena.
    bool poisons = false;
  };

  /// Fills the outputs. It returns or throws only once the device and all transfers are idle.
  void run(const Setup& setup, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs);
  /// Whether this run has begun to change any state.
  bool has_written_state() const { return has_written_state_; }

 private:
  struct QueuedCheck {
    const Kernel* kernel;
    bool follows_write_to_state;
  };

  std::byte* address(Location at) const { return slots_[at.slot] + at.offset; }
  /// Waits for the device, and throws the error of a check that has failed.
  void synchronize();
  void run_block(int block);
  void poison(std::byte* at, int64_t bytes);
  void unpoison(std::byte* at, int64_t bytes) const;
  void begin_write(std::byte* at, int64_t bytes);
  template <class T>
  T read(Location at);

  void perform(const step::Run& step);
  void perform(const step::Bind& step);
  void perform(const step::Copy& step);
  void perform(const step::Swap& step);
  void perform(const step::Call& step);
  void perform(const step::Branch& step);
  void perform(const step::Repeat& step);
  void perform(const step::Transfer& step);

  Backend& backend_;
  Setup setup_;
  bool has_written_state_ = false;
  std::vector<std::byte*> slots_, addresses_;
  /// The checks that were launched since the last synchronisation, by their numbers.
  std::vector<QueuedCheck> checks_;
  std::unique_ptr<Worker> worker_;
  /// The process in which the worker's thread runs.
  int worker_process_ = 0;
  /// The worker's ticket for each transfer.
  std::vector<int64_t> tickets_;
};

}  // namespace taut
