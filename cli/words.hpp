#pragma once

#include <charconv>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

// Taking the values of flags apart.

namespace taut::cli {

/// Nothing unless all of the text is a number.
template <class Number>
std::optional<Number> parse_number(const std::string& text) {
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && rest == end ? std::optional(number) : std::nullopt;
}

/// Around the last mark, since a tensor's name may hold one too. Without it, the second is "".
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
