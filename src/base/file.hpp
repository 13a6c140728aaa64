#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace taut {

/// An open regular file. Each failure is an Error that names it.
class File {
 public:
  /// Opens a file for reading.
  static File open(const std::string& path);
  /// Returns TMPDIR, or else the system's temporary folder.
  static std::string temporary_folder();
  /// Creates an empty file in the folder. It has no name, so it is gone however the process ends.
  static File temporary(const std::string& folder = temporary_folder());
  /// Creates an empty file that lies in memory.
  static File in_memory();

  /// Takes over `descriptor`. Errors will speak of `path`.
  File(int descriptor, std::string path);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& path() const { return path_; }
  int64_t size() const;

  /// Fills `out`. Unlike a mapping, this adds nothing to resident memory. Safe on many threads.
  void read(int64_t offset, std::span<char> out) const;
  /// Returns the first `count` bytes, or all if there are fewer.
  std::string head(int64_t count) const;
  void append(std::string_view bytes);
  void write(int64_t offset, std::string_view bytes) const;
  /// Makes the file at least this long, and allocates the disk space for it.
  void reserve(int64_t bytes) const;

 private:
  int descriptor_;
  std::string path_;
  int64_t appended_ = 0;
};

/// Throws an Error such as `cannot open "x": No such file or directory`, with the cause in errno.
[[noreturn]] void fail_on_file(std::string_view action, std::string_view path);

}  // namespace taut
