#pragma once

#include "import/lowering.hpp"

// Many ops of other domains are a standard op with something before or after it.

namespace taut {

using OnnxAttributes = std::vector<onnx::Attribute>;

/// Lowers a standard op in the node's place.
Values lower_as(const OnnxNode& node, std::string_view op, Values inputs,
                OnnxAttributes attributes = {}, int64_t opset = 23);

/// Returns the node's attributes other than its `own`, to be passed on. The op that gets them
/// refuses any that it lacks.
OnnxAttributes attributes_except(const OnnxNode& node, std::initializer_list<std::string_view> own);

/// Refuses an integer attribute that switches on what Taut lacks.
void require_off(const OnnxNode& node, std::string_view attribute);
/// Refuses an optional input that Taut lacks.
void require_absent(const OnnxNode& node, size_t index, std::string_view name);

}  // namespace taut
