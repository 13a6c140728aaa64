#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace taut {

/// oneDNN and Highway kernels for f32, and the reference evaluation for whatever they lack.
/// `threads` = 0 takes every core.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace taut
