#pragma once

// Python's operations on strings, which both the methods and the filters use.

#include <string>
#include <string_view>

#include "text/value.hpp"

namespace taut::text::jinja {

/// Python also counts the four separators of ASCII.
bool is_python_space(char32_t character);

/// Strips the given characters, or white space if `characters` is null.
Value stripped(std::string_view text, const Value& characters, bool left, bool right);
/// Replaces all occurrences if `count` is null or negative.
Value replaced(std::string_view text, std::string_view old, std::string_view with,
               const Value& count);
Value joined(const Value::Items& strings, std::string_view separator);
/// Splits at white space if `separator` is null, and without a limit if `count` is.
Value split(std::string_view text, const Value& separator, const Value& count);
Value split_lines(std::string_view text);

enum class Case {
  lower,
  upper,
  /// Only the first character is a capital.
  sentence,
  /// A capital follows each character that is no letter, as with Python's method.
  title_method,
  /// A capital follows each space, hyphen and opening bracket, as with Jinja's filter.
  title_filter,
};
Value in_case(std::string_view text, Case wanted);

}  // namespace taut::text::jinja
