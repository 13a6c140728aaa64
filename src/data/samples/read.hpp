#pragma once

#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "taut/samples.hpp"

namespace taut {

/// Does what read_samples does, with this `record` of the format in place of the model's own.
Samples read_with_record(const std::vector<std::string>& paths, const onnx::Model& model,
                         const std::string& record, const ReadOptions& options);

}  // namespace taut
