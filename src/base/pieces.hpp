#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "taut/tensor.hpp"

// Large weights are changed a little at a time, so that a budget holds meanwhile.

namespace taut {

/// Transforms x piece by piece into a tensor of the same shape. `change` gets some slices along
/// axis 0, which it may overwrite, and the index of the first, and returns their new values. With a
/// folder, a large result is kept in a nameless file there, and so takes no memory yet.
Tensor map_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder,
                     const std::function<Tensor(Tensor rows, int64_t first)>& change);

Tensor cast_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder);

}  // namespace taut
