#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "options.hpp"

namespace taut::cli {
namespace {

/// Reads NAME=2,3. A scalar is NAME= alone.
Shapes::value_type parse_shape(const std::string& argument) {
  const auto malformed = [&] {
    return UsageError(fmt::format(R"(--shape takes NAME=SIZE,SIZE,..., not "{}")", argument));
  };
  const size_t equals = argument.rfind('=');
  if (equals == std::string::npos) throw malformed();

  Shape shape;
  const char* const end = argument.data() + argument.size();
  for (const char* next = argument.data() + equals + 1; next != end;) {
    if (!shape.empty() && *next++ != ',') throw malformed();
    int64_t size = 0;
    const auto [rest, error] = std::from_chars(next, end, size);
    if (error != std::errc() || size < 0) throw malformed();
    shape.push_back(size);
    next = rest;
  }
  return {argument.substr(0, equals), shape};
}

}  // namespace

Shapes parse_shapes(const std::vector<std::string>& arguments,
                    const std::vector<TensorInfo>& inputs) {
  Shapes shapes;
  for (const std::string& argument : arguments) {
    const auto [name, shape] = parse_shape(argument);
    if (std::ranges::count(inputs, name, &TensorInfo::name) == 0) {
      throw UsageError(fmt::format(R"(--shape: the model has no input "{}")", name));
    }
    shapes[name] = shape;
  }
  return shapes;
}

}  // namespace taut::cli
