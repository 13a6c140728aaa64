#pragma once

#include "cuda/gpu.hpp"

namespace taut::cuda {

/// Returns machine code for a compute capability such as 90. NVRTC needs no GPU for this.
std::string compile_to_cubin(const Source& source, std::span<const Header> headers, int capability);

/// Calls work(i) for each i below `count`, on all of the machine's cores.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace taut::cuda
