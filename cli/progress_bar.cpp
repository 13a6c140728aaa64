#include "progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>

namespace taut::cli {
namespace {

constexpr auto redraw_interval = std::chrono::milliseconds(100);
constexpr int64_t bar_width = 24;
constexpr const char* erase_line = "\r\033[K";

size_t terminal_columns() {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() { clear(); }

void ProgressBar::show(std::string_view title, int64_t done, int64_t total,
                       std::string_view detail) {
  if (!on_terminal_) return;
  const Clock::time_point now = Clock::now();
  // The first step includes compiling, so the estimate leaves it out.
  if (!drawn_) started_at_ = now, done_at_start_ = done;
  if (drawn_ && done < total && now - drawn_at_ < redraw_interval) return;

  std::string line =
      fmt::format("{} [{:{}}] {}/{}", title, std::string(bar_width * done / total, '='), bar_width,
                  done, total);
  if (!detail.empty()) line += fmt::format("  {}", detail);
  if (done > done_at_start_) {
    const std::chrono::duration<double> left =
        (now - started_at_) / (done - done_at_start_) * (total - done);
    const int64_t seconds = std::llround(left.count());
    line += fmt::format("  {}:{:02} left", seconds / 60, seconds % 60);
  }
  // A line that wraps could not be erased.
  line.resize(std::min(line.size(), terminal_columns() - 1));
  fmt::print(stderr, "{}{}", erase_line, line);
  drawn_ = true;
  drawn_at_ = now;
}

void ProgressBar::clear() {
  if (drawn_) std::fputs(erase_line, stderr);
  drawn_ = false;
}

}  // namespace taut::cli
