#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

// Exporters put what they know of a model into its names.

namespace taut {

inline std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(pieces.back().size() + separator.size(), text.size()));
  }
  return pieces;
}

/// Returns "x" for "x_12", and nothing if the name does not end with a number.
inline std::optional<std::string_view> without_number(std::string_view name) {
  const size_t end = name.find_last_not_of("0123456789");
  if (end == std::string_view::npos || end + 1 == name.size() || name[end] != '_')
    return std::nullopt;
  return name.substr(0, end);
}

inline bool has_part(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

}  // namespace taut
