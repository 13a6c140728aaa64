#pragma once

#include <optional>
#include <string>

#include "base/file.hpp"

namespace taut {

/// Keeps other jobs from writing a checkpoint while this object lives. The system lifts the lock
/// however the process ends.
class CheckpointLock {
 public:
  /// Throws InputError if another job holds the lock. The checkpoint need not exist.
  explicit CheckpointLock(const std::string& checkpoint);
  CheckpointLock(const CheckpointLock&) = delete;
  CheckpointLock& operator=(const CheckpointLock&) = delete;
  ~CheckpointLock();

  bool guards(const std::string& checkpoint) const;

 private:
  std::string path_;
  std::optional<File> file_;
};

}  // namespace taut
