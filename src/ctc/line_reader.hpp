#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.hpp"
#include "base/file.hpp"

namespace taut::ctc {

/// Replaces `fields` with the parts of the text that lie between white space.
void split_fields(std::string_view text, std::vector<std::string_view>& fields);

/// Reads a text file of words line by line, and holds only a small part of it at a time.
class LineReader {
 public:
  static constexpr size_t longest_line = 1 << 20;

  /// Throws an InputError that names the cause if the file is compressed, binary or UTF-16.
  explicit LineReader(const std::string& path);

  /// Moves to the next line that is not blank. Returns false, and has no fields, at the file's end.
  bool next();
  /// The views are valid until the next line is read.
  std::span<const std::string_view> fields() const { return fields_; }
  /// Returns the field, or throws if it is not UTF-8.
  std::string_view word(size_t field) const;
  int64_t line() const { return line_; }
  int64_t file_size() const { return size_; }

  /// Throws an InputError about the current line.
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    fail<InputError>("line {}: {}", line_, fmt::format(message, std::forward<Args>(args)...));
  }

 private:
  /// Reads on until the buffer holds the longest possible line with its ending, or all the rest.
  void fill();

  File file_;
  int64_t size_, offset_ = 0, line_ = 0;
  std::string buffer_;
  std::string_view unread_;
  std::vector<std::string_view> fields_;
};

/// Returns the start of a field as valid UTF-8, for an error message.
std::string excerpt(std::string_view field);

}  // namespace taut::ctc
