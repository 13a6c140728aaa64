#pragma once

#include <memory>
#include <string>

#include "formats/stored_array.hpp"

namespace taut {

StoredArrays open_safetensors(const std::shared_ptr<const File>& file);
void write_safetensors(const std::string& path, const Tensors& tensors);

}  // namespace taut
