#pragma once

// Plain loops in place of cuBLASLt and cuDNN, written from the problems' descriptions in gpu.hpp.

#include "cuda/gpu.hpp"

namespace taut::cuda {

using Pointers = std::span<std::byte* const>;

void compute(const Gemm& problem, Pointers tensors);
void compute(const Convolution& problem, Pointers tensors);
void compute(const FlashAttention& problem, Pointers tensors);

}  // namespace taut::cuda
