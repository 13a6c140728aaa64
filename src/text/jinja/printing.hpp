#pragma once

#include <optional>
#include <string>

#include "text/value.hpp"

namespace taut::text::jinja {

/// Returns the string that Python's `str` would, except that an undefined value gives "".
Value printed(const Value& value);

/// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensures_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

Value to_json(const Value& value, const JsonStyle& style);

}  // namespace taut::text::jinja
