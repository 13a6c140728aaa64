// The filters that may follow "|".

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/errors.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/steps.hpp"

namespace taut::text::jinja {
namespace {

using enum Value::Kind;
using Items = Value::Items;

Value or_else(const Value& given, const Value& fallback) {
  return given.is(undefined) ? fallback : given;
}

/// An indentation is given as its text, or as a number of spaces.
std::string indentation(const Value& width) {
  return width.is(string) ? width.text() : calculate("*", Value::string(" "), width).text();
}

/// Follows a path such as "function.name" or "calls.0". A null path gives the item itself.
Value at_path(Value item, const Value& path) {
  if (!path.is(string)) return path.is_null() ? item : item_of(item, path);
  const Value parts = split(path.text(), Value::string("."), Value());
  for (const Value& part : parts.items()) item = item_of(item, apply_filter("int", part, {{part}}));
  return item;
}

Items keys_at(const Items& items, const Value& path, bool keeps_case) {
  spend_steps(items.size());
  Items keys;
  for (const Value& item : items) {
    const Value key = at_path(item, path);
    keys.push_back(key.is(string) && !keeps_case ? in_case(key.text(), Case::lower) : key);
  }
  return keys;
}

/// Returns the arguments for the filter or test that the one before `first` names.
Arguments arguments_from(const Arguments& arguments, size_t first) {
  spend_steps(arguments.positional.size() + arguments.named.size());
  return {Items(arguments.positional.begin() + first, arguments.positional.end()), arguments.named};
}

Value with_default(const Value& value, const Arguments& arguments) {
  const Items given = arguments.bind({"default_value", "boolean"});
  const bool is_missing = value.is(undefined) || (is_true(given[1]) && !is_true(value));
  if (!is_missing) return value;
  return arguments.positional.empty() ? or_else(given[0], Value::string("")) : given[0];
}

Value as_json(const Value& value, const Arguments& arguments) {
  const Items given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style = {.ensures_ascii = is_true(given[0]), .sorts_keys = is_true(given[3])};
  if (!given[1].is_null()) {
    style.indent = indentation(given[1]);
    style.item_separator.pop_back();  // A line break takes the place of the space.
  }
  if (!given[2].is_null()) {
    style.item_separator = item_of(given[2], Value::integer(0)).text();
    style.key_separator = item_of(given[2], Value::integer(1)).text();
  }
  return to_json(value, style);
}

Value indented(const Value& value, const Arguments& arguments) {
  const Items given = arguments.bind({"width", "first", "blank"});
  const std::string margin = indentation(or_else(given[0], Value::integer(4)));
  const Value lines = split_lines(value.text() + "\n");
  std::string out;
  for (const Value& line : lines.items()) {
    const bool is_first = &line == lines.items().data();
    if (!is_first) append_limited(out, "\n");
    if (is_first ? is_true(given[1]) : is_true(line) || is_true(given[2]))
      append_limited(out, margin);
    append_limited(out, line.text());
  }
  return Value::string(out);
}

Value escaped_for_html(const Value& value) {
  constexpr std::pair<std::string_view, std::string_view> entities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Value text = printed(value);
  for (const auto& [plain, entity] : entities) text = replaced(text.text(), plain, entity, Value());
  return text;
}

template <class Number>
std::optional<Number> parse_number(const std::string& text) {
  const Value bare = stripped(text, Value(), true, true);
  const char* begin = bare.text().data() + bare.text().starts_with('+');
  const char* end = bare.text().data() + bare.text().size();
  Number number = 0;
  const std::from_chars_result result = std::from_chars(begin, end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

Value as_real(const Value& value, const Value& fallback) {
  if (value.is_number() || value.is(undefined)) return Value::real(value.number());
  const auto number = value.is(string) ? parse_number<double>(value.text()) : std::nullopt;
  return number ? Value::real(*number) : fallback;
}

Value as_whole(const Value& value, const Value& fallback) {
  if (value.is_whole()) return Value::integer(value.whole());
  if (value.is(string)) {
    if (const auto whole = parse_number<int64_t>(value.text())) return Value::integer(*whole);
  }
  const Value number = as_real(value, Value());
  if (number.is_null() || !std::isfinite(number.number())) return fallback;
  require<UnsupportedError>(std::abs(number.number()) < 0x1p63, "{} needs more than 64 bits",
                            number.number());
  return Value::integer(static_cast<int64_t>(number.number()));
}

Value mapped(const Items& items, const Arguments& arguments) {
  Items results;
  if (arguments.positional.empty()) {
    const Items given = arguments.bind({"attribute", "default"});
    for (const Value& item : items) results.push_back(or_else(at_path(item, given[0]), given[1]));
  } else {
    const Arguments rest = arguments_from(arguments, 1);
    // Each further "map" among the arguments is one more level of recursion.
    require<UnsupportedError>(rest.positional.size() < max_template_nesting,
                              "\"map\" has more than {} arguments", max_template_nesting);
    for (const Value& item : items)
      results.push_back(apply_filter(arguments.positional[0].text(), item, rest));
  }
  return Value::list(std::move(results), iterator);
}

/// Stands for select, reject, selectattr and rejectattr.
Value selected(std::string_view name, const Items& items, const Arguments& arguments) {
  const Items& given = arguments.positional;
  const size_t test = name.ends_with("attr") ? 1 : 0;
  require<InputError>(given.size() >= test, "\"{}\" needs the name of an attribute", name);
  const bool has_test = given.size() > test;
  const Arguments rest = arguments_from(arguments, test + has_test);
  spend_steps(items.size());
  Items kept;
  for (const Value& item : items) {
    const Value tested = test == 1 ? at_path(item, given[0]) : item;
    const bool passes = has_test ? apply_test(given[test].text(), tested, rest) : is_true(tested);
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return Value::list(std::move(kept), iterator);
}

Value sorted(const Items& items, const Arguments& arguments) {
  const Items given = arguments.bind({"reverse", "case_sensitive", "attribute"});
  return Value::list(
      sorted_by(items, keys_at(items, given[2], is_true(given[1])), is_true(given[0])));
}

Value sorted_entries(const Value& value, const Arguments& arguments) {
  const Items given = arguments.bind({"case_sensitive", "by", "reverse"});
  const Value column = Value::integer(given[1] == Value::string("value"));
  return sorted(call_method(value, "items", {}).items(), {{given[2], given[0], column}});
}

Value without_repeats(const Items& items, const Arguments& arguments) {
  const Items given = arguments.bind({"case_sensitive", "attribute"});
  const Items keys = keys_at(items, given[1], is_true(given[0]));
  Items kept;
  for (auto key = keys.begin(); key != keys.end(); ++key)
    if (std::find(keys.begin(), key, *key) == key) kept.push_back(items[key - keys.begin()]);
  return Value::list(std::move(kept), iterator);
}

Value extreme(bool is_highest, const Items& items, const Arguments& arguments) {
  const Items given = arguments.bind({"case_sensitive", "attribute"});
  if (items.empty()) return {};
  return sorted_by(items, keys_at(items, given[1], is_true(given[0])), is_highest)[0];
}

Value summed(const Items& items, const Arguments& arguments) {
  const Items given = arguments.bind({"attribute", "start"});
  Value sum = or_else(given[1], Value::integer(0));
  for (const Value& term : keys_at(items, given[0], true)) sum = calculate("+", sum, term);
  return sum;
}

Value joined_as_text(const Items& items, const Arguments& arguments) {
  const Items given = arguments.bind({"d", "attribute"});
  Items parts = keys_at(items, given[1], true);
  for (Value& part : parts) part = printed(part);
  return joined(parts, printed(given[0]).text());
}

std::optional<Value> filter_of_items(std::string_view name, const Value& value,
                                     const Arguments& arguments) {
  Value held;
  const auto items = [&]() -> const Items& { return (held = items_of(value)).items(); };
  if (name == "list") return Value::list(items());
  if (name == "first") return items().empty() ? Value() : held.items().front();
  if (name == "last") return items().empty() ? Value() : held.items().back();
  if (name == "join") return joined_as_text(items(), arguments);
  if (name == "sort") return sorted(items(), arguments);
  if (name == "unique") return without_repeats(items(), arguments);
  if (name == "min" || name == "max") return extreme(name == "max", items(), arguments);
  if (name == "sum") return summed(items(), arguments);
  if (name == "reverse") {
    const Value whole = value.is(string) ? value : Value::list(items());
    return slice_of(whole, Value::none(), Value::none(), Value::integer(-1));
  }
  const bool selects =
      name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr";
  if (!selects && name != "map") return std::nullopt;
  if (!is_true(value)) return Value::list({}, iterator);
  return selects ? selected(name, items(), arguments) : mapped(items(), arguments);
}

std::optional<Value> filter_of_text(std::string_view name, const Value& value,
                                    const Arguments& arguments) {
  // Nothing is escaped unasked, so "safe" has nothing to switch off.
  if (name == "string" || name == "safe") return printed(value);
  if (name == "trim")
    return stripped(printed(value).text(), arguments.bind({"chars"})[0], true, true);
  if (name == "lower") return in_case(printed(value).text(), Case::lower);
  if (name == "upper") return in_case(printed(value).text(), Case::upper);
  if (name == "capitalize") return in_case(printed(value).text(), Case::sentence);
  if (name == "title") return in_case(printed(value).text(), Case::title_filter);
  if (name == "indent") return indented(value, arguments);
  if (name == "escape" || name == "e") return escaped_for_html(value);
  if (name != "replace") return std::nullopt;
  const Items given = arguments.bind({"old", "new", "count"});
  return replaced(printed(value).text(), printed(given[0]).text(), printed(given[1]).text(),
                  given[2]);
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  spend_steps(1);
  const auto fallback = [&](const Value& zero) {
    return or_else(arguments.bind({"default"})[0], zero);
  };
  if (name == "length" || name == "count") return Value::integer(length_of(value));
  if (name == "default" || name == "d") return with_default(value, arguments);
  if (name == "tojson") return as_json(value, arguments);
  if (name == "dictsort") return sorted_entries(value, arguments);
  if (name == "items")
    return value.is(undefined) ? Value::list({}) : call_method(value, "items", arguments);
  if (name == "int") return as_whole(value, fallback(Value::integer(0)));
  if (name == "float") return as_real(value, fallback(Value::real(0)));
  if (name == "abs") return calculate("*", value, Value::integer(value.number() < 0 ? -1 : 1));
  if (std::optional<Value> result = filter_of_text(name, value, arguments)) return *result;
  if (std::optional<Value> result = filter_of_items(name, value, arguments)) return *result;
  refuse("the filter", name);
}

}  // namespace taut::text::jinja
