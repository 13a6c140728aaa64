#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/errors.hpp"

namespace taut {

/// The tokens of the text form. Every call first skips white space and comments.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// The next character, or 0 at the end.
  char peek();
  /// Consumes `c` if it is next.
  bool accept(char c);
  void expect(char c);
  /// Consumes `word` if it is next, whole.
  bool accept(std::string_view word);
  /// A run of letters, digits and "_.+-".
  std::string_view word();
  std::string quoted();

  template <class Number>
  Number number() {
    const std::string_view digits = word();
    Number value{};
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    require(error == std::errc() && end == digits.end(), "\"{}\" is not a valid number", digits);
    return value;
  }

  int64_t line() const;
  int64_t characters_left() const { return static_cast<int64_t>(text_.size() - position_); }

 private:
  std::string_view next_word();
  [[noreturn]] void expected(std::string_view what);

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace taut
