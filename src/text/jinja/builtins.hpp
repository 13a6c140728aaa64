#pragma once

// The filters, tests, methods and functions that a template can call. Each of these four refuses by
// name what it lacks.

#include <initializer_list>
#include <string_view>

#include "text/value.hpp"

namespace taut::text::jinja {

struct Arguments {
  Value::Items positional;
  Value::Entries named;

  /// Returns a value for each of the parameters, which is undefined if the call leaves it out.
  /// Any further argument is refused.
  Value::Items bind(std::initializer_list<std::string_view> parameters) const;
};

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

bool has_method(const Value& object, std::string_view name);
Value call_method(const Value& object, std::string_view name, const Arguments& arguments);

/// The interpreter adds `namespace`, whose entries it owns.
bool is_function(std::string_view name);
Value call_function(std::string_view name, const Arguments& arguments);

/// Throws an UnsupportedError such as `Taut does not implement the filter "wordwrap"`.
[[noreturn]] void refuse(std::string_view kind, std::string_view name);

}  // namespace taut::text::jinja
