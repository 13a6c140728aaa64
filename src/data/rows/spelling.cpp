#include "data/rows/spelling.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "base/errors.hpp"

namespace taut {
namespace {

char lower(char x) { return 'A' <= x && x <= 'Z' ? static_cast<char>(x - 'A' + 'a') : x; }

}  // namespace

std::string_view without_margins(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\r", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), lower);
  return result;
}

bool is_same_word(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string excerpt(std::string_view text) {
  size_t end = std::min({text.size(), text.find('\n'), size_t{60}});
  if (end == text.size()) return std::string(text);
  // A cut within a character would leave the message invalid UTF-8.
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return std::string(text.substr(0, end)) + "...";
}

std::optional<double> NumberReader::read(std::string_view text, bool allows_decimal_commas) {
  text = without_margins(text);
  std::string plain(text.substr(text.starts_with('+') ? 1 : 0));
  const size_t place = plain.find_first_of(".,");
  const char mark = place == plain.npos ? '\0' : std::exchange(plain[place], '.');
  double value = 0;
  const char* const end = plain.data() + plain.size();
  const auto [stop, failure] = std::from_chars(plain.data(), end, value);
  if (failure != std::errc() || stop != end || std::isnan(value) ||
      std::abs(value) > std::numeric_limits<float>::max())
    return std::nullopt;
  if (mark == 0) return value;
  require<InputError>(
      (mark == '.' || allows_decimal_commas) && (mark_ == 0 || mark_ == mark),
      "the mark in \"{}\" may start the decimals or group thousands\n  hint: write all numbers "
      "with a decimal point, and group no digits.",
      excerpt(text));
  mark_ = mark;
  return value;
}

}  // namespace taut
