#pragma once

#include <string>

#include "formats/stored_array.hpp"

namespace taut {

/// Reads the headers of an npy, npz or safetensors file. Its content says which it is.
StoredArrays open_arrays(const std::string& path);

Tensors load_arrays(const StoredArrays& arrays);

}  // namespace taut
