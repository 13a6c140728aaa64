// The global functions, and what all calls share.

#include <algorithm>
#include <ctime>

#include "base/errors.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/printing.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

/// The limit is that of Jinja's sandbox.
constexpr size_t max_range_items = 100'000;

Value range(const Arguments& arguments) {
  const Value::Items given = arguments.bind({"start", "stop", "step"});
  const bool has_start = !given[1].is_null();
  const int64_t stop = given[has_start].whole(), step = given[2].is_null() ? 1 : given[2].whole();
  require<InputError>(step != 0, "the step of a range cannot be zero");
  Value::Items numbers;
  for (int64_t at = has_start ? given[0].whole() : 0; step > 0 ? at < stop : at > stop;) {
    require<UnsupportedError>(numbers.size() < max_range_items, "a range has more than {} items",
                              max_range_items);
    numbers.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::list(std::move(numbers));
}

Value make_dict(const Arguments& arguments) {
  Value::Entries entries;
  for (const Value& source : arguments.positional) {
    const Value pairs = source.is(Value::Kind::dict) ? call_method(source, "items", {}) : source;
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) pair.reject("a key with its value");
      set_entry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) set_entry(entries, key, value);
  return Value::dict(std::move(entries));
}

Value formatted_time(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  localtime_r(&now, &local);
  char text[1024];
  const size_t length = std::strftime(text, sizeof text, format.c_str(), &local);
  return Value::string(repaired_utf8({text, length}));
}

}  // namespace

Value::Items Arguments::bind(std::initializer_list<std::string_view> parameters) const {
  require<UnsupportedError>(positional.size() <= parameters.size(),
                            "a call has {} arguments, of which Taut implements {}",
                            positional.size(), parameters.size());
  Value::Items values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto* found = std::ranges::find(parameters, std::string_view(name.text()));
    if (found == parameters.end()) refuse("the argument", name.text());
    values[found - parameters.begin()] = value;
  }
  return values;
}

bool is_function(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now";
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "range") return range(arguments);
  if (name == "dict") return make_dict(arguments);
  if (name == "strftime_now") return formatted_time(arguments.bind({"format"})[0].text());
  if (name == "raise_exception") throw InputError(printed(arguments.bind({"message"})[0]).text());
  refuse("the function", name);
}

void refuse(std::string_view kind, std::string_view name) {
  fail<UnsupportedError>("Taut does not implement {} \"{}\"", kind, name);
}

}  // namespace taut::text::jinja
