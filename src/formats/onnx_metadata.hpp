#pragma once

#include <string_view>

#include "formats/onnx.hpp"

namespace taut::onnx {

Property decode_property(std::string_view message);

// The metadata_props of nodes, values and graphs stay encoded among their unknown fields. These
// functions return a view of the key's value, which is empty if there is no such key.
std::string_view metadata(const Node& node, std::string_view key);
std::string_view metadata(const ValueInfo& value, std::string_view key);
std::string_view metadata(const Graph& graph, std::string_view key);

void add_metadata(Node& node, const Property& property);

/// On a Gather, this names the row of the table that gets no gradient.
inline constexpr const char* padding_index_key = "taut.padding_index";

}  // namespace taut::onnx
