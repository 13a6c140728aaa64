#include "base/heap.hpp"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "base/huge_pages.hpp"

namespace taut {

void free_to_system(void* block, size_t bytes) {
  stop_huge_pages(block, bytes);
  constexpr size_t largest_page = 64 << 10;
  if (void* first = block; std::align(largest_page, largest_page, first, bytes))
    ::madvise(first, bytes / largest_page * largest_page, MADV_DONTNEED);
  std::free(block);
}

void trim_heap() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

}  // namespace taut
