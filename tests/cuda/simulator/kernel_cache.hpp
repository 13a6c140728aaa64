#pragma once

#include "cuda/gpu.hpp"
#include "cuda/simulator/threads.hpp"

namespace taut::cuda {

/// The compute capability that is simulated, which is the H100's.
inline constexpr int simulated_capability = 90;

/// Compiles each source with NVRTC, and throws if it refuses one. With `for_host` it also compiles
/// them for the host, and returns those kernels. The results are kept in the user's cache folder.
std::vector<HostKernel> compile_kernels(std::span<const Source* const> sources,
                                        std::span<const Header> headers, bool for_host);

}  // namespace taut::cuda
