#pragma once

// Other programs may write a file in place while Taut reads it, as an exporter does when it is run
// again. A copy that has no name is out of their reach.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/file.hpp"

namespace taut {

/// Fills `out` with the bytes at `offset`.
using ReadAt = std::function<void(int64_t offset, std::span<char> out)>;

/// What the system records of a file's last change. Writing alters it, but so does a mere touch.
struct FileStamp {
  explicit FileStamp(const File& file);
  bool operator==(const FileStamp& other) const {
    return size == other.size && written_at == other.written_at && changed_at == other.changed_at;
  }

  int64_t size = 0;
  /// The mtime and ctime in nanoseconds. The ctime also changes on a rename or a deletion.
  uint64_t written_at = 0, changed_at = 0;
  /// Whether the change was so recent that a coarse clock may give the next one the same dates.
  bool is_recent = false;
};

/// Returns a nameless copy that lies on a disk, or nothing if no disk takes one. Its errors speak
/// of the source's path. Throws an Error if the source is rewritten meanwhile.
///
/// Where the file system can share blocks between files, the copy is free. Elsewhere it is made
/// only of a file of at most `max_bytes`.
std::optional<File> private_copy(const File& source, int64_t max_bytes = INT64_MAX);

/// Returns an empty file without a name, or null if no disk has the room for its `bytes`, which may
/// be unknown. A folder that is itself in memory is passed over.
std::unique_ptr<File> file_on_disk(std::optional<int64_t> bytes);
/// Returns such a file, or else one in the temporary folder, whatever that is.
std::shared_ptr<File> temporary_file_for(int64_t bytes);

/// Whether the file holds just the `size` bytes that `expected` reads.
bool has_content(const File& file, int64_t size, const ReadAt& expected);

/// Throws an Error unless the copy, which was begun at `stamp`, holds one version of the source.
void require_whole_copy(const File& source, const FileStamp& stamp, const ReadAt& copy);

}  // namespace taut
