#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "taut/error.hpp"

namespace taut {

template <class E = ModelError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw E(fmt::format(message, std::forward<Args>(args)...));
}

/// Checks something that the user's model or data can get wrong.
template <class E = ModelError, class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail<E>(message, std::forward<Args>(args)...);
}

[[noreturn]] void fail_internally(std::string_view message);

/// Checks an invariant that only a bug in Taut can break.
template <class... Args>
void ensure(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail_internally(fmt::format(message, std::forward<Args>(args)...));
}

/// Puts `heading` above the error's message, which is indented, and `footer` below it. The error
/// keeps its class, so the caller rethrows it with `throw;`.
void add_context(Error& error, std::string_view heading, std::string_view footer = "");

/// Formats the names as `"a", "b", "c"`, and cuts the list short if there are many.
std::string quoted_list(const std::vector<std::string>& names);

}  // namespace taut
