#pragma once

// A model records the format of the samples that it was trained on, as a JSON object. An ONNX file
// holds that among its metadata, and a folder in a file of its own, since it may have no ONNX file.

#include <string>

#include "formats/onnx.hpp"

namespace taut {

inline constexpr const char* data_record_file = "taut_data.json";

/// Returns "" if the model has no record.
std::string data_record_of(const onnx::Model& model);
/// An empty record removes the model's.
void set_data_record(onnx::Model& model, const std::string& record);

}  // namespace taut
