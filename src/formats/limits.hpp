#pragma once

// The readers refuse anything beyond these limits, so that a damaged file cannot exhaust the stack
// or the memory. All are far above what real files need.

#include <cstdint>

namespace taut {

/// NumPy's own limit.
constexpr int64_t max_stored_rank = 64;
/// The depth of nested graphs. Protobuf's own parser gives up at about half this.
constexpr int max_graph_nesting = 64;
/// The limit applies to the file, and again once its functions and loops have been expanded.
constexpr int64_t max_nodes = 1'000'000;
/// The bytes are counted from the start of the file. NumPy's own limit is 10,000.
constexpr int64_t max_npy_header_bytes = 65'536;
/// The format's own limit.
constexpr int64_t max_safetensors_header_bytes = 100'000'000;
/// These hold for files of settings, such as config.json.
constexpr int64_t max_settings_bytes = 1 << 20;
constexpr int max_settings_nesting = 32;

}  // namespace taut
