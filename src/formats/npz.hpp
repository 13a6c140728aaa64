#pragma once

#include <memory>
#include <string>

#include "formats/stored_array.hpp"

// The metadata is the archive's comment, so that NumPy finds nothing but the arrays.

namespace taut {

/// Before its first elements are given out, a member is read whole to compare its checksum. A
/// stored one is then read in place, and a compressed one from a temporary file. Members that are
/// not named *.npy are ignored.
ArrayFile open_npz(const std::shared_ptr<const InputFile>& file);
/// Does not compress, so that the result can be read in place.
void write_npz(const std::string& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace taut
