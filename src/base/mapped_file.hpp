#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace taut {

class File;

/// A whole file, mapped for reading.
class MappedFile {
 public:
  /// Maps a private copy, so the bytes stay as they are whatever is done to the file.
  explicit MappedFile(const std::string& path);
  /// Maps the file itself, which must be one that no other program can reach.
  explicit MappedFile(const File& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }

 private:
  std::string path_;
  std::string_view bytes_;
};

bool is_mapped(std::string_view bytes);

/// If the bytes lie in a MappedFile, takes their pages out of resident memory. They come back when
/// they are read again.
void release_pages(std::string_view bytes);

/// Visits any bytes in order, 256 KiB at a time, with the offset of each piece. Those of a
/// MappedFile do not pile up in resident memory, and it is an Error if they cannot be read.
void read_in_pieces(std::string_view bytes,
                    const std::function<void(std::string_view, int64_t)>& visit);

}  // namespace taut
