#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace taut {

inline constexpr size_t huge_page_bytes = 2 << 20;

inline void advise_whole_huge_pages(void* data, size_t bytes, int advice) {
  if (std::align(huge_page_bytes, huge_page_bytes, data, bytes))
    madvise(data, bytes / huge_page_bytes * huge_page_bytes, advice);
}

/// Advises the kernel to use huge pages for this memory. Small pages can take longer to fault in
/// than to fill, and a step walks over far more of them than the TLB holds.
inline void ask_for_huge_pages(void* data, size_t bytes) {
  advise_whole_huge_pages(data, bytes, MADV_HUGEPAGE);
}

/// Call it before such memory is freed. Otherwise the first small block that the heap puts there
/// would take a whole huge page.
inline void stop_huge_pages(void* data, size_t bytes) {
  advise_whole_huge_pages(data, bytes, MADV_NOHUGEPAGE);
}

}  // namespace taut
