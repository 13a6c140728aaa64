#include "base/errors.hpp"

#include <algorithm>

namespace taut {

void fail_internally(std::string_view message) {
  fail<Error>("internal error: {}\n  This is a bug in Taut; please report it.", message);
}

void add_context(Error& error, std::string_view heading, std::string_view footer) {
  std::string message(heading);
  message += "\n  ";
  for (const char c : std::string_view(error.what())) {
    message += c;
    if (c == '\n') message += "  ";
  }
  if (!footer.empty()) message += fmt::format("\n{}", footer);
  error = Error(message);
}

std::string quoted_list(const std::vector<std::string>& names) {
  if (names.empty()) return "none";
  const size_t shown = std::min<size_t>(names.size(), 8);
  std::string text;
  for (size_t i = 0; i < shown; ++i) text += fmt::format("{}\"{}\"", i ? ", " : "", names[i]);
  if (shown < names.size()) text += fmt::format(" and {} more", names.size() - shown);
  return text;
}

}  // namespace taut
