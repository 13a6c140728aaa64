#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace taut {

/// It has oneDNN and Highway kernels for f32, and uses the reference evaluation for the rest.
/// `threads` = 0 takes each physical core.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace taut
