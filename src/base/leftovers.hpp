#pragma once

// A save holds a lock on each file that it is writing, and the system drops the lock however the
// process ends. So a temporary file that nobody has locked was left by a save that was killed.

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/file.hpp"

namespace taut {

/// Returns 12 random hexadecimal digits, for a file name that no other writer will choose.
std::string unique_suffix();
/// Whether `name` is `start`, then a result of unique_suffix, and then `end`.
bool has_unique_suffix(std::string_view name, std::string_view start, std::string_view end);

/// A hidden file that is locked while this lives, and is deleted afterwards if it is still there.
class TemporaryFile {
 public:
  /// Opens or creates ".taut-<suffix>.tmp" beside `path`, and waits while another process has it.
  /// Errors will speak of `path`.
  TemporaryFile(const std::string& path, const std::string& suffix, mode_t mode);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::string& own_path() const { return own_path_; }
  File& file() { return file_; }

 private:
  std::string own_path_;
  File file_;
};

/// Whether the path has the name of a TemporaryFile.
bool is_temporary(const std::string& path);

/// Deletes the file unless a save has locked it or `is_needed`, which is asked under the lock.
void remove_if_abandoned(const std::string& path, const std::function<bool()>& is_needed);

/// Deletes the temporary files that killed saves have left in the folder that holds `path`.
void remove_leftovers(const std::string& path);

}  // namespace taut
