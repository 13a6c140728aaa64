#pragma once

#include <string>

#include "formats/stored_array.hpp"

namespace taut {

/// Reads the headers of an npy, npz or safetensors file. Its content says which it is.
ArrayFile open_array_file(const std::string& path);
inline StoredArrays open_arrays(const std::string& path) { return open_array_file(path).arrays; }

/// Like save_tensors. An npy file has no place for the metadata.
void write_array_file(const std::string& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace taut
