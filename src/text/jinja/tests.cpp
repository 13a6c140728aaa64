// The tests that may follow "is".

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

namespace taut::text::jinja {
namespace {

using enum Value::Kind;

/// Returns the operator for which the test is another name, or "".
std::string_view comparison_named(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> names[] = {
      {"eq", "=="}, {"equalto", "=="},    {"ne", "!="}, {"lt", "<"}, {"lessthan", "<"},
      {"le", "<="}, {"greaterthan", ">"}, {"ge", ">="}, {"gt", ">"}, {"in", "in"}};
  for (const auto& [word, symbol] : names)
    if (name == word || name == symbol) return symbol;
  return "";
}

bool is_multiple(const Value& value, const Value& of) {
  return !is_true(calculate("%", value, of));
}

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "defined") return !value.is(undefined);
  if (name == "undefined") return value.is(undefined);
  if (name == "none") return value.is(none);
  if (name == "string") return value.is(string);
  if (name == "mapping") return value.is(dict);
  if (name == "boolean") return value.is(boolean);
  if (name == "integer") return value.is(integer);
  if (name == "float") return value.is(real);
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false")
    return value.is(boolean) && is_true(value) == (name == "true");
  if (name == "iterable" || name == "sequence") {
    if (value.is(iterator)) return name == "iterable";
    return value.has_items() || value.is(string) || value.is(dict) || value.is(undefined);
  }
  if (name == "callable") return value.is(builtin) || value.is(macro) || value.is(undefined);
  if (name == "even" || name == "odd")
    return is_multiple(value, Value::integer(2)) == (name == "even");

  const Value other = arguments.bind({"other"})[0];
  if (name == "divisibleby") return is_multiple(value, other);
  if (name == "sameas") return value.kind() == other.kind() && value == other;
  const std::string_view symbol = comparison_named(name);
  if (symbol.empty()) refuse("the test", name);
  return compare(symbol, value, other);
}

}  // namespace taut::text::jinja
