#include <fmt/core.h>

#include <algorithm>

#include "options.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

/// Reads NAME=2,3. A scalar is NAME= alone.
Shapes::value_type parse_shape(const std::string& argument) {
  const auto malformed = [&] {
    return UsageError(fmt::format(R"(--shape takes NAME=SIZE,SIZE,..., not "{}")", argument));
  };
  if (argument.find('=') == std::string::npos || argument.ends_with(',')) throw malformed();
  const auto [name, sizes] = cut_at_last(argument, '=');
  Shape shape;
  for (const std::string& text : split_at_commas(sizes)) {
    shape.push_back(parse_number<int64_t>(text).value_or(-1));
    if (shape.back() < 0) throw malformed();
  }
  return {name, shape};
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
