#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/errors.hpp"

namespace taut::cuda {

/// Throws an Error such as `the GPU cannot run a kernel: out of memory`.
inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  // The runtime would otherwise report it once more, to whoever else uses CUDA in this thread.
  cudaGetLastError();
  fail<Error>("the GPU cannot {}: {}", action, cudaGetErrorString(status));
}

/// Owns one of the libraries' handles, which are all pointers.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Returns the handle that make(its address) creates.
template <class Handle, class Status>
Owned<Handle> create(Status (*destroy)(Handle), const auto& make) {
  Handle handle = nullptr;
  make(&handle);
  return {handle, destroy};
}

}  // namespace taut::cuda
