#pragma once

#include <cstdint>

#include "cuda/simulator/machine.hpp"

namespace taut::cuda {

/// A kernel that has been compiled for the host. Each call is one thread of it.
using HostKernel = void (*)(SimulatedMachine*, const void* arguments);

/// Runs a grid, with a fiber for each thread of a block. Each warp runs as far ahead of the others
/// as the barriers let it, and the order is turned round from one launch to the next, so that a
/// missing barrier changes the result. Throws if threads disagree on a barrier.
void run_grid(HostKernel kernel, const void* arguments, int64_t blocks, int threads,
              int64_t shared_bytes);

}  // namespace taut::cuda
