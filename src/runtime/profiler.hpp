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
  /// Call it after each run that counts. See Profile.
  void note_rows(double share, const std::string& kept_by) {
    shares_ += share, ++batches_;
    totals_.rows_kept_by = kept_by;
  }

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
  double shares_ = 0, batches_ = 0;
};

}  // namespace taut
