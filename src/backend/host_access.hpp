#pragma once

#include <span>

#include "backend/backend.hpp"

// Host code reaches device memory through these functions. They copy nothing if the back end shares
// the host's memory. No queued work may use the memory meanwhile.

namespace taut {

inline constexpr int64_t staging_bytes = 4 << 20;

enum class Access : uint8_t { read, write, update };

/// Calls visit(piece, offset) for the memory, in pieces of at most staging_bytes.
void visit_on_host(Backend& backend, std::byte* memory, int64_t bytes, Access access,
                   const std::function<void(std::span<char>, int64_t)>& visit);

/// Makes a host kernel of one whose code expects host addresses. If need be, that code gets copies
/// of its first `read_operands` operands, which must be dense, and of its results.
Kernel with_host_addresses(Kernel kernel, const Node& node, size_t read_operands, Backend& backend);

/// Returns a host kernel that runs the op's reference evaluation, or a custom op's code.
Kernel reference_kernel(const Node& node, Backend& backend);

/// Returns a kernel, still without code, whose operands and results are all row-major.
Kernel row_major_kernel(const Node& node);

}  // namespace taut
