#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "formats/stored_array.hpp"

namespace taut {

struct NpyHeader {
  ArrayFormat format;
  /// Where the elements begin.
  int64_t size = 0;
};

/// `head` is the first max_npy_header_bytes of a file of `file_size` bytes. Throws InputError.
NpyHeader parse_npy_header(std::string_view head, int64_t file_size);
/// What goes before the tensor's bytes. `name` is for the error if NumPy lacks its type.
std::string npy_header(const std::string& name, const Tensor& tensor);

/// The one array is named after the file.
StoredArrays open_npy(const std::shared_ptr<const InputFile>& file);
void write_npy(const std::string& path, const Tensors& tensors);

}  // namespace taut
