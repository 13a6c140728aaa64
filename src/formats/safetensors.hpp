#pragma once

#include <memory>
#include <string>

#include "base/mapped_file.hpp"
#include "formats/stored_array.hpp"

namespace taut {

ArrayFile open_safetensors(const std::shared_ptr<const InputFile>& file);
/// Returns views of the file, which may be unaligned.
Tensors map_safetensors(const std::shared_ptr<const MappedFile>& file);
void write_safetensors(const std::string& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace taut
