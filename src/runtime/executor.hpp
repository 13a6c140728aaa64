#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/program.hpp"
#include "runtime/state_store.hpp"

namespace taut {

/// Owns what programs share: the state, one arena, and the offload files.
class Executor {
 public:
  explicit Executor(Backend& backend) : backend_(backend), state_(backend), interpreter_(backend) {}

  /// A program that has transfers needs this call first. See OffloadSpace.
  void offload_to(const std::optional<std::string>& folder);

  StateStore& state() { return state_; }

  /// Brings the state to where the program wants it. What other programs left in memory makes way
  /// if the whole would be above `budget`.
  Binding bind(const Program& program, int64_t budget = INT64_MAX);

  /// Takes one tensor for each of the program's inputs, and returns a new one for each output. If
  /// a gate refuses the run, no state has changed. After a failure in the middle of the
  /// updates, the state cannot be used again.
  std::vector<Tensor> run(const Program& program, const Binding& binding,
                          const std::vector<Tensor>& inputs, Profiler* profiler = nullptr);

  /// Frees the arena until the next run.
  void free_arena();

  /// Fills the arena with NaN bytes before each run, and each tensor as soon as it is dead, so that
  /// a wrong lifetime shows. AddressSanitizer, if it is compiled in, reports any access to them.
  bool poison_arena = false;

 private:
  void prepare_arena(const Program& program);

  Backend& backend_;
  StateStore state_;
  DeviceMemory arena_;
  int64_t arena_bytes_ = -1;
  /// The constants that have been uploaded, which lie behind the arena.
  std::weak_ptr<const Program::Constants> uploaded_;
  std::optional<OffloadSpace> spill_space_;
  Interpreter interpreter_;
};

}  // namespace taut
