#pragma once

#include <exception>
#include <optional>
#include <string>

#include "session/stepper.hpp"

namespace taut {

/// Looks after the checkpoint of one call of `fit`. Without a path it does nothing.
class FitSaver {
 public:
  /// Locks the file. Throws InputError if it holds anything but this trainer's own past.
  FitSaver(Stepper& trainer, std::optional<std::string> path);

  void save();
  /// Saves what has been learnt since the last save, if it can, and says so in `error`.
  void rescue(std::exception& error);
  /// Says that the steps since the last save have done harm or nothing, and are not to be rescued.
  void abandon() { is_abandoned_ = true; }

 private:
  Stepper& trainer_;
  std::optional<std::string> path_;
  std::shared_ptr<CheckpointLock> claim_;
  /// The count of steps at its last save.
  std::optional<int64_t> saved_steps_;
  bool is_abandoned_ = false;
};

}  // namespace taut
