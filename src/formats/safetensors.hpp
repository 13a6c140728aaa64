#pragma once

#include <memory>
#include <string>

#include "formats/stored_array.hpp"

namespace taut {

ArrayFile open_safetensors(const std::shared_ptr<const InputFile>& file);
void write_safetensors(const std::string& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace taut
