#pragma once

// These functions read and write the JSON that says how a model takes its samples.

#include <optional>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "taut/samples.hpp"

namespace taut {

/// Throws InputError if the names are too many for a record.
std::string record_of(const SampleFormat& format);
/// Returns nothing for an empty record.
std::optional<SampleFormat> format_from_record(const std::string& record);

/// Returns the classes that the folder's config.json names, if it names them all.
std::vector<std::string> configured_classes(const onnx::Model& model);
/// Returns the most tokens that the folder's settings allow, if they set a limit.
std::optional<int64_t> configured_length(const onnx::Model& model);

}  // namespace taut
