#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "formats/stored_array.hpp"

namespace taut {

struct NpyHeader {
  ArrayFormat format;
  /// The size of the header, and so the offset at which the elements begin.
  int64_t size = 0;
};

/// `head` is the first max_npy_header_bytes of a file of `file_size` bytes. Throws InputError.
NpyHeader parse_npy_header(std::string_view head, int64_t file_size);
/// Returns the header for the tensor. `name` appears in the error if NumPy lacks its type.
std::string npy_header(const std::string& name, const Tensor& tensor);

/// The one array is named after the file.
StoredArrays open_npy(const std::shared_ptr<const InputFile>& file);
void write_npy(const std::string& path, const Tensors& tensors);

}  // namespace taut
