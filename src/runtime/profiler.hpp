#pragma once

#include <chrono>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/program.hpp"
#include "taut/profile.hpp"

namespace taut {

/// Collects the times of kernels. During a run it only notes clock readings.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  void begin_run() { readings_.clear(); }
  void add(const step::Run& step, Clock::time_point start) {
    readings_.push_back({&step, start, Clock::now()});
  }
  /// A run that fails never gets here, and so does not count.
  void end_run();

  Profile profile() const;

 private:
  struct Reading {
    const step::Run* step;
    Clock::time_point start, end;
  };

  std::vector<Reading> readings_;
  /// It holds sums in place of means, and lists the kernels in the order of their first calls.
  Profile totals_;
  std::map<std::pair<std::string, std::string>, int64_t> places_;
};

}  // namespace taut
