#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/backend.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/program.hpp"

namespace taut {

/// Owns the memory that programs share: the state, by name, and one arena.
class Executor {
 public:
  explicit Executor(Backend& backend) : backend_(backend), interpreter_(backend) {}

  /// A program's state, found once so that a run looks up no name.
  using Binding = std::vector<std::byte*>;

  /// State that does not exist yet starts as zeros. What is prepared is left for the caller to set.
  Binding bind(const Program& program);

  /// Takes one tensor for each of the program's inputs, and returns a new one for each output. If
  /// a gate refuses the run, no state has changed.
  std::vector<Tensor> run(const Program& program, const Binding& binding,
                          const std::vector<Tensor>& inputs, Profiler* profiler = nullptr);

  bool has_state(const std::string& name) const { return state_.contains(name); }
  Tensor read_state(const std::string& name) const;
  /// Without a copy, and so good only until the next run.
  Tensor view_state(const std::string& name) const;
  void free_state(const std::string& name) { state_.erase(name); }
  /// Creates the state if need be; otherwise it must have this type.
  void write_state(const std::string& name, const Tensor& value);

  /// Fills the arena with NaN bytes before each run, and each tensor as soon as it is dead, so that
  /// a wrong lifetime shows.
  bool poison_arena = false;

 private:
  struct State {
    TensorType type;
    DeviceMemory memory;
  };

  std::byte* state_memory(const std::string& name, const TensorType& type);
  void prepare_arena(int64_t bytes);

  Backend& backend_;
  std::unordered_map<std::string, State> state_;
  DeviceMemory arena_;
  int64_t arena_bytes_ = -1;
  Interpreter interpreter_;
};

}  // namespace taut
