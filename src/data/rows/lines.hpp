#pragma once

#include <cstdint>
#include <string>

#include "base/file.hpp"

namespace taut {

/// The lines of a UTF-8 file, which may have a byte order mark and any system's line ends.
class Lines {
 public:
  explicit Lines(const std::string& path) : file_(File::open(path)), size_(file_.size()) {}

  /// Reads the next line without its end, or returns false at the end of the file. A line that is
  /// too long or is no UTF-8 is an InputError.
  bool next(std::string& line);
  /// Returns the number of lines that have been read.
  int64_t count() const { return count_; }

 private:
  /// Returns whether any bytes are left, which `buffer_` then holds from `at_` on.
  bool has_more();

  File file_;
  int64_t size_, offset_ = 0, count_ = 0;
  std::string buffer_;
  size_t at_ = 0;
};

}  // namespace taut
