#pragma once

#include <functional>

namespace taut {

/// Calls test(the target's name) with the kernels limited to each target that can run here.
void for_each_target(const std::function<void(const char*)>& test);

}  // namespace taut
