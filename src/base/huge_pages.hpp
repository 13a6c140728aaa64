#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace taut {

inline constexpr size_t huge_page_bytes = 2 << 20;

/// Advises the kernel to use huge pages for this memory. Small pages can take longer to fault in
/// than to fill, and a step walks over far more of them than the TLB holds.
inline void ask_for_huge_pages(void* data, size_t bytes) {
  if (std::align(huge_page_bytes, huge_page_bytes, data, bytes))
    madvise(data, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
}

}  // namespace taut
