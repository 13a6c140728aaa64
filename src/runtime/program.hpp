#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "taut/plan.hpp"

namespace taut {

/// A byte offset into one of the memories that a program uses.
struct Location {
  static constexpr int arena = 0, constants = 1, first_state = 2;

  /// One of the above; Program::state[i] is first_state + i.
  int memory = arena;
  int64_t offset = 0;
};

/// A graph as a flat list of kernel calls, with a fixed place for every operand.
struct Program {
  /// A row-major tensor that goes in or comes out.
  struct Port {
    std::string name;
    TensorType type;
    Location location;
  };

  struct State {
    std::string name;
    TensorType type;
    Role role = Role::weight;
  };

  struct Step {
    std::function<void(const Addresses&)> run;
    /// The operands, then the results, then the scratch.
    std::vector<Location> locations;
    size_t operand_count = 0;
    /// The primitive and what it came from, for people to read.
    std::string_view op;
    Origin origin;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<State> state;
  DeviceMemory constants;
  std::vector<Step> steps;
  Plan plan;
};

}  // namespace taut
