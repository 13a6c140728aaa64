#pragma once

#include <string>
#include <string_view>

#include "base/file.hpp"

namespace taut {

/// A file that appears at its path whole or not at all. It grows under a temporary name in the
/// same folder, and is deleted unless committed. A link at the path is replaced, not followed.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view bytes) { file_.append(bytes); }
  /// For a library that must open the file by name, in place of `append`.
  const std::string& temporary_path() const { return temporary_path_; }

  /// Syncs the file and renames it into place. If this throws, the path is as it was.
  void commit();

 private:
  std::string temporary_path_;
  File file_;
};

/// 12 random hexadecimal digits, for a file name that no other writer will choose.
std::string unique_suffix();

}  // namespace taut
