#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/offload_space.hpp"

namespace taut {

/// A tensor outside the budget's memory, in equal rows.
struct Remote {
  const OffloadSpace* space = nullptr;
  /// Without a space, the offset counts from here, and the tensor is only read.
  const char* mapped = nullptr;
  int64_t offset = 0;
  int64_t rows = 1, row_stride = 0;

  /// Writes the device's memory to the tensor if `is_store`, and otherwise loads it from there.
  void move(Backend& backend, std::byte* memory, int64_t bytes, bool is_store) const;
};

/// Bytes that lie in a mapped file do not stay resident.
void upload_in_pieces(Backend& backend, std::string_view bytes, std::byte* memory);

}  // namespace taut
