#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/private_copy.hpp"
#include "taut/scratch.hpp"

namespace taut {

/// A user's file that is read a little at a time, perhaps for days. Each read gives the bytes as
/// they were at opening, or throws an InputError. Safe on many threads.
///
/// A small file is copied, so nothing can disturb it. A large one is read in place, and a digest
/// of each block tells a rewrite from a mere touch. So that opening does not wait for a whole pass,
/// the digests of a very large one are completed during the first reads.
class InputFile {
 public:
  struct Limits {
    int64_t copied_bytes = 256 << 20;
    int64_t bytes_digested_at_once = 1 << 30;
  };

  explicit InputFile(const std::string& path) : InputFile(path, Limits()) {}
  InputFile(const std::string& path, Limits limits);

  const std::string& path() const { return file_.path(); }
  /// Returns the size at opening.
  int64_t size() const { return first_stamp_.size; }

  void read(int64_t offset, std::span<char> out) const;
  /// Returns the first `count` bytes, or all if there are fewer.
  std::string head(int64_t count) const;

 private:
  InputFile(File source, Limits limits);
  InputFile(File& source, std::optional<File> copy, Limits limits);

  /// Returns whether the stamp has changed since the last call, and if so distrusts every block.
  bool notice_change() const;
  /// Whether the stamp shows that nothing was written since opening.
  bool is_unwritten() const;
  /// Returns false if the file has become too short.
  bool try_read(int64_t offset, std::span<char> out) const;
  /// Returns "" if the file has become too short.
  std::string read_block(int64_t block) const;
  int64_t digested_blocks() const { return digests_.size() / 8; }
  void take_digests(int64_t bytes) const;
  void read_verified(int64_t offset, std::span<char> out) const;

  bool is_private_;
  File file_;
  FileStamp first_stamp_;
  mutable std::mutex mutex_;
  mutable FileStamp stamp_;
  /// The digests of the first blocks, and the number of bytes that they should cover by now.
  mutable Scratch digests_;
  mutable int64_t bytes_to_digest_ = 0;
  /// For each block, whether it is known to be as it was at opening while `stamp_` holds.
  mutable std::vector<bool> is_trusted_;
};

}  // namespace taut
