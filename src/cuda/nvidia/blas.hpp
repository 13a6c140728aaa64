#pragma once

#include <cublasLt.h>

#include "cuda/gpu.hpp"
#include "cuda/nvidia/handles.hpp"

namespace taut::cuda {

/// Plans matrix products with cuBLASLt. Its routines must not outlive the stream.
class Blas {
 public:
  explicit Blas(cudaStream_t stream);

  std::optional<Routine> plan(const Gemm& problem, int64_t limit) const;

 private:
  cudaStream_t stream_;
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace taut::cuda
