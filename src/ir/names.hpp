#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace taut {

/// The prefixes of the tensor names that Taut makes.
namespace prefix {
inline constexpr std::string_view gradient = "Gradient___";
inline constexpr std::string_view first_moment = "Accl1___";
inline constexpr std::string_view second_moment = "Accl2___";
inline constexpr std::string_view step = "Step___";
}  // namespace prefix

inline std::string prefixed(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

/// "x" for "Gradient___x".
inline std::optional<std::string> without_prefix(std::string_view prefix, std::string_view name) {
  if (name.size() <= prefix.size() || !name.starts_with(prefix)) return std::nullopt;
  return std::string(name.substr(prefix.size()));
}

/// "F/x" for the value x of the graph F. Scopes nest, and the main graph's is empty.
std::string scoped(std::string_view scope, std::string_view name);

/// "Gradient___x" for "x". The gradient of a value with no name has none.
std::string gradient_name(std::string_view name);

/// The name of the graph that computes the gradients of the graph `forward`.
std::string backward_graph_name(std::string_view forward);

/// Maps names between a forward graph F and its backward graph B. A name in the wrong scope, or a
/// gradient's without its prefix, is an InputError.
struct GradientScopes {
  std::string forward;
  std::string backward;

  /// "F/x" to "B/Gradient___x", and back.
  std::string forward_to_gradient(std::string_view name) const;
  std::string gradient_to_forward(std::string_view name) const;
  /// "F/x" to "B/x", which is x saved or computed again, and back.
  std::string forward_to_clone(std::string_view name) const;
  std::string clone_to_forward(std::string_view name) const;
};

}  // namespace taut
