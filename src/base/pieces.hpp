#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "taut/tensor.hpp"

// Large weights are read and changed a little at a time, so that a budget holds meanwhile.

namespace taut {

/// The size of the buffers through which data of any size is streamed.
inline constexpr int64_t stream_bytes = 256 << 10;

/// Is called before a few bytes are read here. Reading one byte of a MappedFile can make 2 MiB
/// around it resident, so the pages of this thread's last such read go unless they are the same.
void prepare_to_read(const void* address);

/// Does what memcpy does, but bytes of a MappedFile do not pile up in resident memory.
void copy_in_pieces(std::string_view bytes, void* out);
/// Does what == does, in the same way.
bool are_same_bytes(std::string_view a, std::string_view b);

/// Transforms x piece by piece into a tensor of the same shape. `change` gets a vector of some
/// elements, which it may overwrite, and the index of the first, and returns their new values. With
/// a folder, a large result is kept in a nameless file there, or on a disk if that is memory.
Tensor map_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder,
                     const std::function<Tensor(Tensor elements, int64_t first)>& change);

Tensor cast_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder);

}  // namespace taut
