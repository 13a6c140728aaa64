#pragma once

#include <cstdint>

#include "taut/tensor.hpp"

namespace taut {

/// Returns how many elements are infinite or NaN. A NaN counts twice, so that the count changes
/// when an infinity becomes NaN.
int64_t count_not_finite(const Tensor& tensor);

}  // namespace taut
