#pragma once

#include <chrono>
#include <fstream>
#include <optional>
#include <string>

#include "report/page.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// What `fit` writes about itself: the log as it goes, and the report at its end.
class Journal {
 public:
  /// The default journal writes nothing.
  Journal() = default;
  explicit Journal(const FitOptions& options);

  /// `count` is the trainer's count of steps, and `plan` belongs to the program that made the step.
  void note_step(const Progress& now, int64_t count, const Plan& plan);
  void note_epoch(const EpochReport& report, int64_t count);
  void finish(const std::string& title, const std::optional<Profile>& profile);

 private:
  void append(const std::string& line);
  void note_loss(int64_t count, double loss);

  std::optional<std::string> log_path_, report_path_;
  std::ofstream log_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  /// The largest plan of any step so far.
  std::optional<Plan> plan_;
  report::Training training_;
  /// Each of the losses is the mean of so many steps, and the last so far of `steps_in_last_`.
  int64_t steps_per_loss_ = 1, steps_in_last_ = 0;
};

}  // namespace taut
