#pragma once

#include <string>
#include <utility>
#include <vector>

#include "backend/backend.hpp"
#include "backend/layout.hpp"
#include "memory/problem.hpp"
#include "runtime/program.hpp"

namespace taut {

/// Where a value lies before the arena is packed.
struct Place {
  /// As in Location.
  int memory = Location::arena;
  /// In the arena, a buffer of the problem, or -1 for an empty tensor. Among the constants, an
  /// index into Lowered::constants.
  int index = -1;
  DType dtype = DType::f32;
  View view;
};

/// A graph as kernel calls on buffers. Views have become strides, and copies stand wherever a
/// kernel cannot follow them.
struct Lowered {
  struct Call {
    Kernel kernel;
    /// The operands, then the results, then the scratch.
    std::vector<Place> places;
    std::string_view op;
    Origin origin;
    int64_t largest_tensor_bytes = 0;
  };

  memory::Problem problem;
  /// One for each task of the problem.
  std::vector<Call> calls;
  std::vector<Tensor> constants;
  std::vector<Program::State> state;
  /// Row-major. The inputs are the graph's data inputs.
  std::vector<std::pair<Value, Place>> inputs;
  std::vector<Place> outputs;
};

/// Chooses kernels and layouts. State is row-major and is written in place, by tasks that wait for
/// the gates and for every other reader of that state.
Lowered lower(const Graph& graph, Backend& backend);

}  // namespace taut
