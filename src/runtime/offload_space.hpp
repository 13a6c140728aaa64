#pragma once

#include <map>
#include <memory>
#include <string>

#include "backend/backend.hpp"
#include "base/file.hpp"

namespace taut {

/// Where offloaded tensors wait. It is always a file, so that the host can read and map it.
class OffloadSpace {
 public:
  /// The file lies in the folder. Without one it lies in the host's memory, which the back end
  /// pins.
  OffloadSpace(Backend& backend, const std::optional<std::string>& folder);

  const File& file() const { return file_; }
  /// Makes the file at least this long. No transfer may be running.
  void reserve(int64_t bytes);
  /// Writes the device's memory at this offset if `is_store`, and otherwise loads it from there.
  void move(int64_t offset, std::byte* memory, int64_t bytes, bool is_store) const;

 private:
  struct Window {
    int64_t offset;
    std::shared_ptr<char> memory;
    std::shared_ptr<void> pin;
  };

  Backend& backend_;
  File file_;
  bool is_pinned_;
  /// Each growth adds a window, so that what is pinned never moves. The key is its end.
  std::map<int64_t, Window> windows_;
};

}  // namespace taut
