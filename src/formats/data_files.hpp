#pragma once

// These functions name the external data files that Taut writes beside a model. Several models may
// need one file, since a copy of a model names the same file as its original.

#include <string>

namespace taut::onnx {

/// Returns "<model>.data", a stable name that a deployment can count on.
std::string fixed_data_path(const std::string& model_path);
/// Returns "<model>.taut-<random>.data", which no model names yet.
std::string fresh_data_path(const std::string& model_path);

/// Whether a model in the data file's folder names it, other than the one at `except`.
bool is_named_by_a_model(const std::string& data_path, const std::string& except = "");

/// Deletes the files with fresh names for this model that no model names and no save is writing.
void remove_unnamed_data(const std::string& model_path);

}  // namespace taut::onnx
