#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.hpp"
#include "runtime/profiler.hpp"
#include "runtime/program.hpp"

namespace taut {

/// Runs the steps of programs. It keeps its tables between runs, so that a step allocates nothing.
class Interpreter {
 public:
  explicit Interpreter(Backend& backend) : backend_(backend) {}

  /// `state` is in the program's order. With `poison`, dead bytes are filled with NaN.
  void start(const Program& program, std::byte* arena, const std::vector<std::byte*>& state,
             bool poison);
  std::byte* address(Location at) const { return slots_[at.slot] + at.offset; }
  /// `profiler` may be null.
  void run(Profiler* profiler);

 private:
  void run_block(int block);
  void poison(std::byte* at, int64_t bytes);
  template <class T>
  T read(Location at);

  void perform(const step::Run& step);
  void perform(const step::Bind& step);
  void perform(const step::Copy& step);
  void perform(const step::Swap& step);
  void perform(const step::Call& step);
  void perform(const step::Branch& step);
  void perform(const step::Repeat& step);

  Backend& backend_;
  const Program* program_ = nullptr;
  Profiler* profiler_ = nullptr;
  bool poisons_ = false;
  std::vector<std::byte*> slots_, addresses_;
};

}  // namespace taut
