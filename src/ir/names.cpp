#include "ir/names.hpp"

#include "base/errors.hpp"

namespace taut {
namespace {

std::string within(std::string_view scope, std::string_view name) {
  const std::optional<std::string> rest = without_prefix(scoped(scope, ""), name);
  if (!rest) fail<InputError>("\"{}\" is not a name in the scope \"{}\"", name, scope);
  return *rest;
}

}  // namespace

std::string scoped(std::string_view scope, std::string_view name) {
  return scope.empty() ? std::string(name) : fmt::format("{}/{}", scope, name);
}

std::string gradient_name(std::string_view name) {
  return name.empty() ? "" : prefixed(prefix::gradient, name);
}

namespace experimental {

std::string backward_graph_name(std::string_view forward) {
  return forward.empty() ? "" : fmt::format("{}_bwd", forward);
}

std::string GradientScopes::forward_to_gradient(std::string_view name) const {
  return scoped(backward, gradient_name(within(forward, name)));
}

std::string GradientScopes::gradient_to_forward(std::string_view name) const {
  const std::optional<std::string> base = without_prefix(prefix::gradient, within(backward, name));
  if (!base) fail<InputError>("\"{}\" is not the name of a gradient", name);
  return scoped(forward, *base);
}

std::string GradientScopes::forward_to_clone(std::string_view name) const {
  return scoped(backward, within(forward, name));
}

std::string GradientScopes::clone_to_forward(std::string_view name) const {
  return scoped(forward, within(backward, name));
}

}  // namespace experimental
}  // namespace taut
