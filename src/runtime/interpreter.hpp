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

  /// `spill_file` may be null. With `poison`, dead bytes are filled with NaN, and until the run
  /// ends AddressSanitizer reports any access to them.
  void start(const Program& program, std::byte* arena, const Binding& state, const File* spill_file,
             bool poison);
  std::byte* address(Location at) const { return slots_[at.slot] + at.offset; }
  /// Sets an input, between `start` and `run`.
  void upload(const void* host, Location to, int64_t bytes);
  /// Returns or throws only once the device is idle and all transfers have ended. `profiler` may be
  /// null.
  void run(Profiler* profiler);
  /// Whether this run has begun to change any state.
  bool has_written_state() const { return has_written_state_; }

 private:
  struct QueuedCheck {
    const Kernel* kernel;
    bool follows_write_to_state;
  };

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
  const Program* program_ = nullptr;
  Profiler* profiler_ = nullptr;
  bool poisons_ = false, has_written_state_ = false;
  std::vector<std::byte*> slots_, addresses_;
  const Binding* state_ = nullptr;
  const File* spill_file_ = nullptr;
  /// The checks that were launched since the last synchronisation, by their numbers.
  std::vector<QueuedCheck> checks_;
  std::unique_ptr<Worker> worker_;
  /// The process in which the worker's thread runs.
  int worker_process_ = 0;
  /// The worker's ticket for each transfer.
  std::vector<int64_t> tickets_;
};

}  // namespace taut
