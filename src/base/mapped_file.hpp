#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace taut {

class File;

/// A whole file, mapped for reading. The bytes stay valid if the file is deleted or replaced by a
/// rename, but not if it is written in place.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  explicit MappedFile(const File& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }
  /// Whether it has been written in place since it was mapped.
  bool has_changed() const;

 private:
  std::string path_;
  uint64_t device_ = 0, inode_ = 0;
  std::pair<int64_t, int64_t> written_at_;
  std::string_view bytes_;
};

bool is_mapped(std::string_view bytes);

/// If the bytes lie in a MappedFile, takes their pages out of resident memory. They come back when
/// they are read again.
void release_pages(std::string_view bytes);

/// Visits any bytes in order, a few MiB at a time, with the offset of each piece. Those of a
/// MappedFile do not pile up in resident memory, and it is an Error if they cannot be read or have
/// changed.
void read_in_pieces(std::string_view bytes,
                    const std::function<void(std::string_view, int64_t)>& visit);

}  // namespace taut
