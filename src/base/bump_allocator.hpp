#pragma once

#include <cstddef>
#include <cstdint>

#include "base/types.hpp"

namespace taut {

/// Hands out arrays from a block of memory. Without a block, it only counts.
class BumpAllocator {
 public:
  explicit BumpAllocator(std::byte* block = nullptr) : block_(block) {}

  template <class T>
  T* take(const Shape& counts) {
    T* const array = block_ ? reinterpret_cast<T*>(block_ + bytes_) : nullptr;
    bytes_ += round_up(element_count(counts) * static_cast<int64_t>(sizeof(T)), 64);
    return array;
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* block_;
  int64_t bytes_ = 0;
};

}  // namespace taut
