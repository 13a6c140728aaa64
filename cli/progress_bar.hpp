#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace taut::cli {

/// One line on standard error that redraws itself. It draws only on a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// The first call, and the first after `clear`, starts a new estimate of the time left.
  void show(std::string_view title, int64_t done, int64_t total, std::string_view detail = "");
  /// Erases the line, so that something else can be printed.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point started_at_;
  int64_t done_at_start_ = 0;
  Clock::time_point drawn_at_;
};

}  // namespace taut::cli
