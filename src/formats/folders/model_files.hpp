#pragma once

// These functions find the model among a folder's files. A folder's path ends in a slash.

#include <string>
#include <vector>

namespace taut {

/// Returns the path within the folder of the file to open, or those of an encoder and its decoders.
/// Otherwise it throws an error that lists the choices. Without a variant, safetensors of the Llama
/// family come before any ONNX file.
std::vector<std::string> choose_model_files(const std::string& folder, const std::string& variant);

/// Whether it is "NAME.onnx" or "onnx/NAME.onnx", and so stays within any folder.
bool is_onnx_file_name(const std::string& name);

}  // namespace taut
