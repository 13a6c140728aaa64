#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "text/jinja/syntax.hpp"

namespace taut::text::jinja {

/// A range of bytes.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct Rendering {
  std::string text;
  /// What each generation tag wrote, in order.
  std::vector<Span> generated;
  /// Whether such a tag ran where its text became a value, so that its place is unknown.
  bool has_captured_generation = false;
};

/// Runs a template within the limits of limits.hpp. A value that does not suit an operation is an
/// InputError, as is raise_exception. Each error names the line. Safe on many threads.
Rendering render(const Node& block, const Value::Entries& variables);

}  // namespace taut::text::jinja
