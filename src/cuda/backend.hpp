#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace taut {

/// Returns a back end for the calling thread's current GPU. Throws an Error that names the cause if
/// the plug-in, one of NVIDIA's libraries, the driver or a GPU is missing.
std::unique_ptr<Backend> make_cuda_backend(bool allows_tf32);

}  // namespace taut
