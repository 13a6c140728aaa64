#pragma once

#include <chrono>
#include <cstdint>

#include "taut/experimental.hpp"

namespace taut {

/// Calls the application's interruption check, if it has one, which may throw.
void check_interruption();

/// Calls the application's interruption check now and then, during one run of a loop.
class InterruptionWatch {
 public:
  explicit InterruptionWatch(int64_t trips);

  /// Call this before each trip.
  void poll();

 private:
  void (*check_)();
  std::chrono::steady_clock::time_point due_;
};

}  // namespace taut
