#pragma once

#include <string>

#include "formats/stored_array.hpp"

namespace taut {

/// Reads the headers of an npy, npz or safetensors file. The format is told from the content.
ArrayFile open_array_file(const std::string& path);
inline StoredArrays open_arrays(const std::string& path) { return open_array_file(path).arrays; }

/// Does what save_tensors does, and stores the metadata too, except in an npy file.
void write_array_file(const std::string& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace taut
