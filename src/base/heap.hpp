#pragma once

#include <cstddef>

// The allocator keeps freed memory for later, where a budget would count it as still in use.

namespace taut {

/// Frees a block from malloc, and takes its pages out of resident memory if it is large.
void free_to_system(void* block, size_t bytes);

/// Takes the pages of all freed blocks out of resident memory.
void trim_heap();

}  // namespace taut
