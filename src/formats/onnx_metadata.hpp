#pragma once

#include <string_view>

#include "formats/onnx.hpp"

// The metadata_props of nodes, values and graphs, which stay encoded among their unknown fields.
// Each function returns a view of those, which is empty if there is no such key.

namespace taut::onnx {

std::string_view metadata(const Node& node, std::string_view key);
std::string_view metadata(const ValueInfo& value, std::string_view key);
std::string_view metadata(const Graph& graph, std::string_view key);

}  // namespace taut::onnx
