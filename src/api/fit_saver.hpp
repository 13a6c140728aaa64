#pragma once

#include <exception>
#include <optional>
#include <string>

#include "api/trainer_state.hpp"

namespace taut {

/// Looks after the checkpoint of one call of `fit`. Without a path it does nothing.
class FitSaver {
 public:
  /// Locks the file. Throws InputError if it holds anything but this trainer's own past.
  FitSaver(TrainerState& trainer, std::optional<std::string> path);
  FitSaver(const FitSaver&) = delete;
  FitSaver& operator=(const FitSaver&) = delete;
  ~FitSaver();

  void save();
  /// Saves what has been learnt since the last save, if it can, and says so in `error`.
  void rescue(std::exception& error);

 private:
  TrainerState& trainer_;
  std::optional<std::string> path_;
  int64_t saved_steps_ = 0;
  bool has_saved_ = false;
};

}  // namespace taut
