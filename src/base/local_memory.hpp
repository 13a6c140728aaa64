#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace taut {

/// For a short-lived table that only grows. Its entries lie together, and a small one stays on the
/// stack: each large request makes glibc merge all its free blocks, which later ones then pay for.
class LocalMemory : public std::pmr::monotonic_buffer_resource {
 public:
  LocalMemory() : monotonic_buffer_resource(&first_, sizeof(first_)) {}

 private:
  std::array<std::byte, 4096> first_;
};

}  // namespace taut
