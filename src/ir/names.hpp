#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "taut/experimental.hpp"

namespace taut {

/// The prefixes of the tensor names that Taut makes.
namespace prefix {
inline constexpr std::string_view gradient = "Gradient___";
inline constexpr std::string_view first_moment = "Accl1___";
inline constexpr std::string_view second_moment = "Accl2___";
inline constexpr std::string_view step = "Step___";
inline constexpr std::string_view row_count = "RowCount___";
}  // namespace prefix

inline std::string prefixed(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

/// "x" for "Gradient___x".
inline std::optional<std::string> without_prefix(std::string_view prefix, std::string_view name) {
  if (name.size() <= prefix.size() || !name.starts_with(prefix)) return std::nullopt;
  return std::string(name.substr(prefix.size()));
}

/// "F/x" for the value x of the graph F. Scopes nest, and the main graph's is empty.
std::string scoped(std::string_view scope, std::string_view name);

/// "Gradient___x" for "x". The gradient of a value with no name has none.
std::string gradient_name(std::string_view name);

using experimental::backward_graph_name;

}  // namespace taut
