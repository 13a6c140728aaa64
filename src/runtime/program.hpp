#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/backend.hpp"
#include "memory/problem.hpp"
#include "memory/spill.hpp"
#include "taut/plan.hpp"

namespace taut {

/// A byte offset from the address that a slot holds.
struct Location {
  /// Program::state[i] is in slot first_state + i. The slots after those belong to called graphs,
  /// and each site binds them.
  static constexpr int arena = 0, constants = 1, first_state = 2;

  int slot = arena;
  int64_t offset = 0;
};

namespace step {

struct Run {
  std::shared_ptr<const Kernel> kernel;
  /// The operands, then the results, then the scratch.
  std::vector<Location> locations;
  /// In an outlined graph, this is the name from its first instance.
  std::string name;
};

/// Sets the consecutive slots of a called graph.
struct Bind {
  int first_slot;
  std::vector<Location> to;
};

/// It moves nothing if the two turn out to be one address.
struct Copy {
  Location from;
  Location to;
  int64_t bytes;
};

struct Swap {
  int first_slot;
  int second_slot;
};

struct Call {
  int block;
};

struct Branch {
  Location condition;
  int then_block;
  int else_block;
};

/// What is known of a loop's trips before it runs. Each is negative if there is no such number.
struct TripCounts {
  int64_t limit = -1;
  /// If constants fix the number of trips, the host need not wait for the loop's condition.
  int64_t fixed = -1;
};

/// Runs a block while `condition` holds, and sets `iteration` before each trip.
struct Repeat {
  Location trips;
  Location condition;
  Location iteration;
  TripCounts counts;
  int block = 0;
  std::string name;
};

/// Starts one of the program's transfers, or waits for it.
struct Transfer {
  int number;
  Location memory;
  bool waits;
};

}  // namespace step

using Step = std::variant<step::Run, step::Bind, step::Copy, step::Swap, step::Call, step::Branch,
                          step::Repeat, step::Transfer>;

/// A flat list of steps, such as one part of a graph.
struct Block {
  /// Bytes that nothing needs once this many steps have run.
  struct Death {
    size_t steps;
    Location location;
    int64_t bytes;
  };

  std::vector<Step> steps;
  std::vector<Death> deaths;
};

/// A graph with its kernels chosen and a fixed place for every operand.
struct Program {
  /// A row-major tensor that goes in or comes out.
  struct Port {
    std::string name;
    TensorType type;
    Location location;
  };

  struct State {
    std::string name;
    /// If there is a packing, this describes the weight before it is packed.
    Input input;
    std::optional<Packing> packing;
    /// The packed part of the weight starts at this byte.
    int64_t offset = 0;
    /// It is false for a fixed weight that is read only through its packed copy, or a formula.
    bool is_needed = true;
    bool is_updated = true;
    /// It lies in a file, and has no slot.
    bool is_offloaded = false;

    bool is_prepared() const { return input.formula || packing; }
    int64_t bytes() const { return packing ? packing->bytes : input.type.byte_size(); }
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<State> state;
  /// Each constant has its offset. Only those of the program that runs are on the device.
  using Constants = std::vector<std::pair<int64_t, Tensor>>;
  std::shared_ptr<const Constants> constants;
  std::vector<Block> blocks;
  int main_block = 0;
  int slot_count = 0;
  memory::Spills spills;
  Plan plan;
  /// What the kernels hold on the host. It is a part of the plan's overhead.
  int64_t table_bytes = 0;
  int64_t largest_scratch = 0;

  /// The constants follow the arena, in the same piece of memory.
  int64_t constants_offset() const { return round_up(plan.arena_bytes, memory::alignment); }
  int64_t own_bytes() const { return constants_offset() + plan.constant_bytes; }
};

}  // namespace taut
