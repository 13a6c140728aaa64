#include "runtime/interruption.hpp"

#include <atomic>

namespace taut {
namespace {

using Clock = std::chrono::steady_clock;

// Shorter loops, such as those over micro-batches, do not even read the clock.
constexpr int64_t most_unwatched_trips = 1 << 16;
constexpr std::chrono::milliseconds interval(100);

std::atomic<void (*)()> current_check = nullptr;

}  // namespace

void experimental::set_interruption_check(void (*check)()) { current_check = check; }

void check_interruption() {
  if (const auto check = current_check.load()) check();
}

InterruptionWatch::InterruptionWatch(int64_t trips)
    : check_(trips > most_unwatched_trips ? current_check.load() : nullptr) {
  if (check_) due_ = Clock::now() + interval;
}

void InterruptionWatch::poll() {
  if (!check_ || Clock::now() < due_) return;
  check_();
  due_ = Clock::now() + interval;
}

}  // namespace taut
