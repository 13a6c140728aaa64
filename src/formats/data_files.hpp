#pragma once

// The files of external data that Taut writes beside a model. Each holds what several models may
// need, since a copy of a model names the same file as its original.

#include <string>

namespace taut::onnx {

/// "<model>.data", which a deployment can count on.
std::string fixed_data_path(const std::string& model_path);
/// "<model>.taut-<random>.data", which no model names yet.
std::string fresh_data_path(const std::string& model_path);

/// Whether a model in the data file's folder names it, other than the one at `except`.
bool is_named_by_a_model(const std::string& data_path, const std::string& except = "");

/// Deletes the files with fresh names for this model that no model names and no save is writing.
void remove_unnamed_data(const std::string& model_path);

}  // namespace taut::onnx
