#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "base/errors.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/printing.hpp"
#include "text/steps.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

using enum Value::Kind;

bool is_sequence(const Value& value) { return value.is(list) || value.is(tuple); }

[[noreturn]] void reject_operands(std::string_view symbol, const Value& a, const Value& b) {
  fail<InputError>("\"{}\" cannot take {} and {}", symbol, a.description(), b.description());
}

int64_t calculate_whole(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    // Any base but -1, 0 and 1 overflows by the 64th power, and those repeat with a period of 2.
    result = 1;
    for (int64_t i = 0; i < std::min(b, 64 + b % 2); ++i)
      overflows |= __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {
    if (symbol == "//") overflows = __builtin_sub_overflow(0, a, &result);
  } else {
    // Python rounds a quotient down, where C++ rounds it towards zero.
    const bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "//" ? a / b - was_rounded_up : a % b + (was_rounded_up ? b : 0);
  }
  require<UnsupportedError>(!overflows, "{} {} {} needs more than 64 bits", a, symbol, b);
  return result;
}

double calculate_real(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

Value concatenated(const Value& a, const Value& b) {
  if (a.is(string)) {
    std::string text;
    append_limited(text, a.text());
    append_limited(text, b.text());
    return Value::string(text);
  }
  Value::Items items = a.items();
  items.insert(items.end(), b.items().begin(), b.items().end());
  return Value::list(std::move(items), a.kind());
}

Value repeated(const Value& value, int64_t count) {
  std::string text;
  Value::Items items;
  for (int64_t i = 0; i < count && is_true(value); ++i) {
    if (value.is(string)) {
      append_limited(text, value.text());
    } else {
      spend_steps(2 * value.items().size());
      items.insert(items.end(), value.items().begin(), value.items().end());
    }
  }
  return value.is(string) ? Value::string(text) : Value::list(std::move(items), value.kind());
}

std::partial_ordering order_of(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_whole() && b.is_whole()) return a.whole() <=> b.whole();
  if (a.is_number() && b.is_number()) return a.number() <=> b.number();
  if (a.is(string) && b.is(string)) {
    spend_on_text(a.text());
    return a.text() <=> b.text();
  }
  if (!is_sequence(a) || a.kind() != b.kind()) reject_operands("<", a, b);
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items());
  if (left == a.items().end() || right == b.items().end())
    return a.items().size() <=> b.items().size();
  return order_of(*left, *right);
}

bool holds(const Value& container, const Value& wanted) {
  if (container.is(dict)) return find_entry(container.entries(), wanted) != nullptr;
  if (container.is(string)) {
    spend_on_text(container.text());
    return find_text(container.text(), wanted.text()) != std::string::npos;
  }
  const Value all = items_of(container);
  return std::ranges::find(all.items(), wanted) != all.items().end();
}

Value attribute_of_loop(const Value& state, std::string_view name) {
  const int64_t index = state.index(), count = std::ssize(state.items());
  if (name == "index" || name == "index0") return Value::integer(index + (name == "index"));
  if (name == "revindex" || name == "revindex0")
    return Value::integer(count - index - (name == "revindex0"));
  if (name == "depth" || name == "depth0") return Value::integer(name == "depth");
  if (name == "length") return Value::integer(count);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(index == count - 1);
  if (name == "previtem" && index > 0) return state.items()[index - 1];
  if (name == "nextitem" && index < count - 1) return state.items()[index + 1];
  return Value::undefined(name);
}

/// Returns the position of each character of a text, and then its length.
std::vector<uint32_t> character_bounds(std::string_view text) {
  spend_steps(text.size() / 8);
  std::vector<uint32_t> bounds;
  for (size_t at = 0; at <= text.size(); ++at)
    if (at == text.size() || !is_continuation(text[at])) bounds.push_back(at);
  return bounds;
}

}  // namespace

bool is_true(const Value& value) {
  if (value.is_number()) return value.number() != 0;
  if (value.is(string)) return !value.text().empty();
  if (is_sequence(value)) return !value.items().empty();
  if (value.is(dict)) return !value.entries().empty();
  return !value.is_null();
}

Value calculate(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~") return concatenated(printed(a), printed(b));
  if (a.is_number() && b.is_number()) {
    const bool divides = symbol[0] == '/' || symbol == "%";
    require<InputError>(!divides || b.number() != 0, "a number is divided by zero");
    if (a.is_whole() && b.is_whole() && symbol != "/" && (symbol != "**" || b.whole() >= 0))
      return Value::integer(calculate_whole(symbol, a.whole(), b.whole()));
    return Value::real(calculate_real(symbol, a.number(), b.number()));
  }
  const auto is_series = [](const Value& value) { return value.is(string) || is_sequence(value); };
  if (symbol == "+" && is_series(a) && a.kind() == b.kind()) return concatenated(a, b);
  if (symbol == "*" && is_series(a) && b.is_whole()) return repeated(a, b.whole());
  if (symbol == "*" && is_series(b) && a.is_whole()) return repeated(b, a.whole());
  if (symbol == "%" && a.is(string)) refuse("formatting by the operator", symbol);
  reject_operands(symbol, a, b);
}

bool compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "!=") return (a == b) == (symbol == "==");
  if (symbol.ends_with("in")) return holds(b, a) == (symbol == "in");
  const std::partial_ordering order = order_of(a, b);
  return std::is_eq(order) ? symbol.ends_with('=')
                           : (symbol[0] == '<' ? std::is_lt(order) : std::is_gt(order));
}

Value::Items sorted_by(const Value::Items& items, const Value::Items& keys, bool is_descending) {
  std::vector<size_t> indices(items.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::stable_sort(indices.begin(), indices.end(), [&](size_t a, size_t b) {
    const std::partial_ordering order = order_of(keys[a], keys[b]);
    require<InputError>(order != std::partial_ordering::unordered, "NaN cannot be sorted");
    return is_descending ? std::is_gt(order) : std::is_lt(order);
  });
  Value::Items sorted;
  for (const size_t index : indices) sorted.push_back(items[index]);
  return sorted;
}

Value items_of(const Value& value) {
  if (value.has_items()) return value;
  Value::Items items;
  if (value.is(dict)) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (value.is(string)) {
    const std::string_view text = value.text();
    // Each character becomes a value with a block of its own, which costs more than most steps.
    spend_steps(2 * text.size());
    for (size_t at = 0; at < text.size(); at += character_length(text[at]))
      items.push_back(Value::string(text.substr(at, character_length(text[at]))));
  } else if (!value.is(undefined)) {
    value.reject("a list");
  }
  return Value::list(std::move(items));
}

int64_t length_of(const Value& value) {
  if (!value.is(string)) return std::ssize(items_of(value).items());
  spend_on_text(value.text());
  return character_count(value.text());
}

Value attribute_of(const Value& object, std::string_view name) {
  require<InputError>(!object.is(undefined), "\"{}\" is looked up in {}", name,
                      object.is(undefined) ? object.description() : "");
  if (has_method(object, name)) return Value::builtin(name);
  return object.is(loop) ? attribute_of_loop(object, name) : object[name];
}

Value item_of(const Value& object, const Value& key) {
  if (object.is(dict)) {
    if (const Value* found = find_entry(object.entries(), key)) return *found;
  }
  if (key.is(string)) return attribute_of(object, key.text());
  if (object.is(undefined)) object.reject("a list or a dict");
  if (!key.is_whole() || !(object.is(string) || is_sequence(object))) return {};
  const int64_t length = length_of(object), index = key.whole() + (key.whole() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (!object.is(string)) return object.items()[index];
  return slice_of(object, Value::integer(index), Value::integer(index + 1), Value::none());
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is(string) && !is_sequence(object)) object.reject("a string or a list");
  const int64_t length = length_of(object);
  const int64_t stride = step.is(none) ? 1 : std::clamp(step.whole(), -length - 1, length + 1);
  require<InputError>(stride != 0, "the step of a slice cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1, highest = lowest + length;
  const auto bound = [&](const Value& index, int64_t fallback) {
    if (index.is(none)) return fallback;
    return std::clamp(index.whole() + (index.whole() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t end = bound(stop, stride > 0 ? highest : lowest);
  const auto is_within = [&](int64_t at) { return stride > 0 ? at < end : at > end; };

  if (object.is(string)) {
    const std::vector<uint32_t> bounds = character_bounds(object.text());
    std::string text;
    for (int64_t at = first; is_within(at); at += stride)
      text.append(object.text(), bounds[at], bounds[at + 1] - bounds[at]);
    return Value::string(text);
  }
  Value::Items items;
  for (int64_t at = first; is_within(at); at += stride) items.push_back(object.items()[at]);
  return Value::list(std::move(items), object.kind());
}

}  // namespace taut::text::jinja
