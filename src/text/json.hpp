#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/value.hpp"

namespace taut::text {

/// Sees each complete value with its key, and the path of the list or object that holds it, such as
/// "model.vocab". If it returns true, the value is left out of the result.
using JsonFilter =
    std::function<bool(std::string_view path, std::string_view key, const Value& value)>;

/// Reads a file that holds one object, a little at a time. So a large table that `take` consumes is
/// never in memory as JSON. Bad JSON is a ModelError.
Value read_json_file(const std::string& path, const JsonFilter& take = nullptr);

/// Bad JSON is an InputError that speaks of `what`.
Value parse_json(std::string_view text, std::string_view what);

}  // namespace taut::text
