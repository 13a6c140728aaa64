#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "memory/plan.hpp"

namespace taut::report {

enum class Kind : uint8_t {
  batch,
  forward,
  recomputed,
  backward,
  weight_gradient,
  loaded,
  scratch
};
inline constexpr size_t kind_count = 7;

/// A tensor's time at one place in the arena. Time counts kernel calls, and both ends are inside.
struct Residency {
  int64_t offset = 0, bytes = 0;
  int64_t first = 0, last = 0;
  Kind kind = Kind::forward;
  std::string name;
};

struct Occupancy {
  std::vector<Residency> stays;
  int64_t duration = 0;
};

/// Plays the program through, with each loop's body once and both branches of each If.
Occupancy trace_occupancy(const memory::PlannedModule& planned);

}  // namespace taut::report
