#pragma once

#include "base/elements.hpp"
#include "formats/folders/model_folder.hpp"
#include "formats/json_file.hpp"

namespace taut {

inline bool has_file(const onnx::Model& model, const std::string& name) {
  return model.folder && model.folder->files.contains(name);
}

/// Returns a JSON file that came with the model. One that it lacks is empty.
inline JsonFile settings_file(const onnx::Model& model, const std::string& name) {
  return {has_file(model, name) ? bytes_of(model.folder->files.at(name)) : "{}", name};
}

}  // namespace taut
