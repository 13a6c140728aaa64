// The methods of strings, dicts, lists and loops. None changes its object, as in Jinja's sandbox.

#include <algorithm>

#include "base/errors.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/steps.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

using enum Value::Kind;

bool has_affix(std::string_view text, const Value& affix, bool at_start) {
  if (affix.is(tuple)) {
    spend_steps(1);
    return std::ranges::any_of(affix.items(),
                               [&](const Value& each) { return has_affix(text, each, at_start); });
  }
  spend_on_text(affix.text());
  return at_start ? text.starts_with(affix.text()) : text.ends_with(affix.text());
}

Value position_of(std::string_view text, std::string_view wanted) {
  spend_on_text(text);
  const size_t at = find_text(text, wanted);
  return Value::integer(at == text.npos ? -1 : character_count(text.substr(0, at)));
}

Value split_from_right(const Value& text, const Value& separator, const Value& count) {
  const auto mirrored = [](const Value& value) {
    if (value.is_null()) return value;
    return slice_of(value, Value::none(), Value::none(), Value::integer(-1));
  };
  Value::Items parts = mirrored(split(mirrored(text).text(), mirrored(separator), count)).items();
  for (Value& part : parts) part = mirrored(part);
  return Value::list(std::move(parts));
}

/// Fills fields such as {}, {0} and {name}.
Value formatted(std::string_view text, const Arguments& arguments) {
  std::string out;
  int64_t next_index = 0;
  for (size_t brace = 0; (brace = text.find_first_of("{}")) != text.npos;) {
    const bool is_doubled = brace + 1 < text.size() && text[brace + 1] == text[brace];
    append_limited(out, text.substr(0, brace + is_doubled));
    const size_t end = is_doubled ? brace + 1 : text.find('}', brace + 1);
    require<InputError>(is_doubled || (text[brace] == '{' && end != text.npos),
                        "the braces of a format do not match");
    const std::string_view field = text.substr(brace + 1, end - brace - 1);
    text.remove_prefix(end + 1);
    if (is_doubled) continue;
    if (field.find_first_of(":!.[") != field.npos) refuse("the format field", field);

    const Value* value = find_entry(arguments.named, Value::string(field));
    const int64_t index = field.empty() ? next_index++ : field.size() == 1 ? field[0] - '0' : -1;
    if (!value && 0 <= index && index < std::ssize(arguments.positional))
      value = &arguments.positional[index];
    require<InputError>(value != nullptr, "the format field \"{}\" has no argument", field);
    append_limited(out, printed(*value).text());
  }
  append_limited(out, text);
  return Value::string(out);
}

Value call_on_string(const Value& object, std::string_view name, const Arguments& arguments) {
  const std::string& text = object.text();
  const auto only = [&] { return arguments.bind({"value"})[0]; };
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(text, only(), name[0] != 'r', name[0] != 'l');
  if (name == "startswith" || name == "endswith")
    return Value::boolean(has_affix(text, only(), name == "startswith"));
  if (name == "split" || name == "rsplit") {
    const Value::Items given = arguments.bind({"sep", "maxsplit"});
    return name == "split" ? split(text, given[0], given[1])
                           : split_from_right(object, given[0], given[1]);
  }
  if (name == "replace") {
    const Value::Items given = arguments.bind({"old", "new", "count"});
    return replaced(text, given[0].text(), given[1].text(), given[2]);
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const bool at_start = name == "removeprefix";
    const size_t cut = has_affix(text, only(), at_start) ? only().text().size() : 0;
    return Value::string(std::string_view(text).substr(at_start ? cut : 0, text.size() - cut));
  }
  if (name == "join") return joined(items_of(only()).items(), text);
  if (name == "find") return position_of(text, only().text());
  if (name == "count") return Value::integer(length_of(split(text, only(), Value())) - 1);
  if (name == "format") return formatted(text, arguments);
  if (name == "lower") return in_case(text, Case::lower);
  if (name == "upper") return in_case(text, Case::upper);
  if (name == "capitalize") return in_case(text, Case::sentence);
  if (name == "title") return in_case(text, Case::title_method);
  if (name != "splitlines") refuse("the string method", name);
  arguments.bind({});
  return split_lines(text);
}

Value call_on_dict(const Value& object, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const Value::Items given = arguments.bind({"key", "default"});
    if (const Value* found = find_entry(object.entries(), given[0])) return *found;
    return arguments.positional.size() > 1 ? given[1] : Value::none();
  }
  if (name == "copy") return object;
  if (name == "keys") return items_of(object);
  if (name != "values" && name != "items") refuse("the dict method", name);
  Value::Items all;
  for (const auto& [key, value] : object.entries())
    all.push_back(name == "values" ? value : Value::list({key, value}, tuple));
  return Value::list(std::move(all));
}

Value call_on_list(const Value::Items& items, std::string_view name, const Arguments& arguments) {
  if (name != "index" && name != "count") refuse("the list method", name);
  const Value wanted = arguments.bind({"value"})[0];
  if (name == "count") return Value::integer(std::ranges::count(items, wanted));
  const auto found = std::ranges::find(items, wanted);
  require<InputError>(found != items.end(), "\"index\" looks for an item that the list lacks");
  return Value::integer(found - items.begin());
}

}  // namespace

// Only for dicts does this matter, since `schema.items` is the method even if there is such a key.
bool has_method(const Value& object, std::string_view name) {
  return object.is(dict) &&
         (name == "items" || name == "keys" || name == "values" || name == "get" || name == "copy");
}

Value call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (object.is(string)) return call_on_string(object, name, arguments);
  if (object.is(dict)) return call_on_dict(object, name, arguments);
  if (object.has_items()) return call_on_list(object.items(), name, arguments);
  if (!object.is(loop)) fail<InputError>("{} has no method \"{}\"", object.description(), name);
  if (name != "cycle") refuse("the loop method", name);
  require<InputError>(!arguments.positional.empty(), "\"cycle\" needs at least one value");
  return arguments.positional[object.index() % arguments.positional.size()];
}

}  // namespace taut::text::jinja
