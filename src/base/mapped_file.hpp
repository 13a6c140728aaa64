#pragma once

#include <string>
#include <string_view>

namespace taut {

/// A whole file, mapped for reading. The bytes stay valid if the file is deleted or replaced by a
/// rename, but not if it is written in place.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }

  /// Takes the pages that were read out of resident memory. They come back when read again.
  void release_pages() const;

 private:
  std::string path_;
  std::string_view bytes_;
};

}  // namespace taut
