#pragma once

#include <cudnn.h>

#include <map>
#include <variant>

#include "cuda/gpu.hpp"
#include "cuda/nvidia/handles.hpp"

namespace taut::cuda {

using DnnProblem = std::variant<Convolution, FlashAttention>;

/// Returns what cuDNN has against the problem on a GPU of this compute capability, as far as it can
/// tell without one.
std::optional<std::string> objection_to(const DnnProblem& problem, int capability);

/// Plans convolutions and attention with cuDNN. Its routines must not outlive the stream.
class Dnn {
 public:
  explicit Dnn(cudaStream_t stream);

  std::optional<Routine> plan(const DnnProblem& problem, int64_t limit);

 private:
  Owned<cudnnHandle_t> handle_;
  /// Planning takes milliseconds, and a budget search asks for the same problems many times.
  std::map<std::pair<DnnProblem, int64_t>, std::optional<Routine>> plans_;
};

}  // namespace taut::cuda
