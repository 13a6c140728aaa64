#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

// These functions take the values of flags apart.

namespace taut::cli {

inline std::string with_dashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

inline std::string with_underscores(std::string flag) {
  std::ranges::replace(flag, '-', '_');
  return flag;
}

/// Returns nothing unless all of the text is a number, after any spaces or a plus sign.
template <class Number>
std::optional<Number> parse_number(const std::string& text) {
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(
      text.data() + std::min(text.find_first_not_of(" +"), text.size()), end, number);
  return error == std::errc() && rest == end ? std::optional(number) : std::nullopt;
}

/// The last mark counts, since a tensor's name may hold one too. Without it, the second part is "".
inline std::pair<std::string, std::string> cut_at_last(const std::string& text, char mark) {
  const size_t at = text.rfind(mark);
  return {text.substr(0, at), at == std::string::npos ? "" : text.substr(at + 1)};
}

inline std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) parts.push_back(part);
  return parts;
}

}  // namespace taut::cli
