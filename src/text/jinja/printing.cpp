#include "text/jinja/printing.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "text/jinja/operators.hpp"
#include "text/steps.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

using enum Value::Kind;

/// fmt chooses the same digits and notation as Python, but leaves out the ".0".
std::string number_text(const Value& value) {
  if (value.is(integer)) return std::to_string(value.whole());
  if (std::isnan(value.number())) return "nan";
  const std::string text = fmt::format("{}", value.number());
  return text.find_first_of(".en") == text.npos ? text + ".0" : text;
}

/// Appends the text in quotes. `escape` returns "" for a character that stands for itself.
template <class Escape>
void append_quoted(std::string& out, std::string_view text, char quote, const Escape& escape) {
  append_limited(out, {&quote, 1});
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const char32_t c = read_character(text, at);
    std::string escaped = escape(static_cast<uint32_t>(c));
    if (c == '\\' || c == static_cast<char32_t>(quote)) escaped = {'\\', static_cast<char>(c)};
    if (c == '\n' || c == '\r' || c == '\t')
      escaped = c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
    if (escaped.empty()) continue;
    append_limited(out, text.substr(copied, begin - copied));
    append_limited(out, escaped);
    copied = at;
  }
  append_limited(out, text.substr(copied));
  append_limited(out, {&quote, 1});
}

std::string python_escape(uint32_t c) {
  if (c == ' ' || !(is_control(c) || is_space(c) || is_unassigned(c))) return "";
  if (c < 0x100) return fmt::format("\\x{:02x}", c);
  return c < 0x10000 ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
}

std::string json_escape(uint32_t c, bool ensures_ascii) {
  if (c >= ' ' && (c < 0x7F || !ensures_ascii)) return "";
  if (c == '\b' || c == '\f') return c == '\b' ? "\\b" : "\\f";
  if (c < 0x10000) return fmt::format("\\u{:04x}", c);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
}

/// Appends what Python's `repr` would give.
void append_python(std::string& out, const Value& value) {
  if (value.is_null()) return append_limited(out, value.is(none) ? "None" : "Undefined");
  if (value.is(boolean)) return append_limited(out, value.whole() ? "True" : "False");
  if (value.is_number()) return append_limited(out, number_text(value));
  if (value.is(string)) {
    const std::string& text = value.text();
    const bool prefers_double = text.find('\'') != text.npos && text.find('"') == text.npos;
    return append_quoted(out, text, prefers_double ? '"' : '\'', python_escape);
  }
  if (value.is(dict)) {
    append_limited(out, "{");
    for (const auto& entry : value.entries()) {
      if (&entry != value.entries().data()) append_limited(out, ", ");
      append_python(out, entry.first);
      append_limited(out, ": ");
      append_python(out, entry.second);
    }
    return append_limited(out, "}");
  }
  if (!value.is(list) && !value.is(tuple)) value.reject("a value that can be printed");
  append_limited(out, value.is(list) ? "[" : "(");
  for (const Value& item : value.items()) {
    if (&item != value.items().data()) append_limited(out, ", ");
    append_python(out, item);
  }
  append_limited(out, value.is(list) ? "]" : value.items().size() == 1 ? ",)" : ")");
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}
  const std::string& text() const { return out_; }

  void write(const Value& value) {
    if (value.is(string)) return write_string(value.text());
    if (value.is(list) || value.is(tuple))
      return write_all("[", value.items(), "]", [&](const Value& item) { write(item); });
    if (!value.is(dict)) return append_limited(out_, scalar_text(value));

    Value::Items keys = items_of(value).items();
    if (style_.sorts_keys) keys = sorted_by(keys, keys, false);
    write_all("{", keys, "}", [&](const Value& key) {
      write_string(key.is(string) ? key.text() : scalar_text(key));
      append_limited(out_, style_.key_separator);
      write(item_of(value, key));
    });
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is(none)) return "null";
    if (value.is(boolean)) return value.whole() ? "true" : "false";
    if (!value.is_number()) value.reject("a value that JSON can hold");
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return std::isnan(value.number()) ? "NaN" : number_text(value);
  }

  void write_string(std::string_view text) {
    append_quoted(out_, text, '"',
                  [&](uint32_t c) { return json_escape(c, style_.ensures_ascii); });
  }

  void break_line() {
    if (!style_.indent) return;
    append_limited(out_, "\n");
    for (int i = 0; i < depth_; ++i) append_limited(out_, *style_.indent);
  }

  template <class Write>
  void write_all(std::string_view open, const Value::Items& items, std::string_view close,
                 const Write& write_item) {
    append_limited(out_, open);
    ++depth_;
    for (const Value& item : items) {
      if (&item != items.data()) append_limited(out_, style_.item_separator);
      break_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) break_line();
    append_limited(out_, close);
  }

  const JsonStyle& style_;
  int depth_ = 0;
  std::string out_;
};

}  // namespace

Value printed(const Value& value) {
  if (value.is(string)) return value;
  std::string out;
  if (!value.is(undefined)) append_python(out, value);
  return Value::string(out);
}

Value to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return Value::string(writer.text());
}

}  // namespace taut::text::jinja
