#pragma once

#include "base/types.hpp"
#include "formats/stored_array.hpp"

namespace taut {

/// Rewrites a non-empty array whose first axis varies fastest to a temporary file, in row-major
/// order, and returns a reader of that. Read in place, each sample would touch the whole file.
/// Holds `block_bytes` of rows in memory at a time, or one row if that is more.
ReadAt to_row_major(const ReadAt& source, const TensorType& type, int64_t block_bytes = 1 << 20);

}  // namespace taut
