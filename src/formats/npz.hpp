#pragma once

#include <string>

#include "formats/stored_array.hpp"

namespace taut {

/// Stored members are read in place. A compressed one is unpacked to a temporary file when it is
/// first read. Members that are not named *.npy are ignored.
StoredArrays open_npz(const File& file);
/// Does not compress, so that the result can be read in place.
void write_npz(const std::string& path, const Tensors& tensors);

}  // namespace taut
