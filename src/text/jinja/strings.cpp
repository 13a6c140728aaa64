#include "text/jinja/strings.hpp"

#include "base/errors.hpp"
#include "text/steps.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

uint64_t limit_of(const Value& count) { return count.is_null() ? UINT64_MAX : count.whole(); }

bool is_visible(char32_t character) { return !is_python_space(character); }

/// `previous` is 0 for the first character.
bool is_capital(Case wanted, char32_t previous) {
  if (wanted == Case::lower || wanted == Case::upper) return wanted == Case::upper;
  if (wanted == Case::title_method) return !is_letter(previous);
  if (previous == 0 || wanted == Case::sentence) return previous == 0;
  return is_python_space(previous) || std::u32string(U"-([{<").find(previous) != std::string::npos;
}

}  // namespace

bool is_python_space(char32_t character) {
  return is_space(character) || (0x1C <= character && character <= 0x1F);
}

Value stripped(std::string_view text, const Value& characters, bool left, bool right) {
  spend_on_text(text);
  const auto is_stripped = [&](char32_t character) {
    if (characters.is_null()) return is_python_space(character);
    spend_on_text(characters.text());
    return find_text(characters.text(), utf8_of(character)) != text.npos;
  };
  if (left) text = strip_left(text, is_stripped);
  return Value::string(right ? strip_right(text, is_stripped) : text);
}

Value replaced(std::string_view text, std::string_view old, std::string_view with,
               const Value& count) {
  spend_on_text(text);
  std::string out;
  size_t copied = 0, at = 0;
  for (uint64_t left = limit_of(count); left > 0 && at <= text.size(); --left) {
    at = find_text(text, old, at);
    if (at == text.npos) break;
    append_limited(out, text.substr(copied, at - copied));
    append_limited(out, with);
    copied = at += old.size();
    // An empty string occurs before each character, and at the end.
    if (old.empty()) at += at < text.size() ? character_length(text[at]) : 1;
  }
  append_limited(out, text.substr(copied));
  return Value::string(out);
}

Value joined(const Value::Items& strings, std::string_view separator) {
  std::string out;
  for (const Value& item : strings) {
    if (&item != strings.data()) append_limited(out, separator);
    append_limited(out, item.text());
  }
  return Value::string(out);
}

Value split(std::string_view text, const Value& separator, const Value& count) {
  spend_on_text(text);
  const bool by_space = separator.is_null();
  require<InputError>(by_space || !separator.text().empty(), "a separator cannot be empty");
  Value::Items parts;
  for (uint64_t left = limit_of(count);; --left) {
    if (by_space) text = strip_left(text, is_python_space);
    if (by_space && text.empty()) break;
    size_t end = text.npos;
    if (left > 0) {
      end = by_space ? text.size() - strip_left(text, is_visible).size()
                     : find_text(text, separator.text());
    }
    parts.push_back(Value::string(text.substr(0, end)));
    if (end == text.npos) break;
    text.remove_prefix(end + (by_space ? 0 : separator.text().size()));
  }
  return Value::list(std::move(parts));
}

Value split_lines(std::string_view text) {
  constexpr std::u32string_view breaks = U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029";
  Value::Items lines;
  while (!text.empty()) {
    const std::string_view rest =
        strip_left(text, [&](char32_t c) { return breaks.find(c) == breaks.npos; });
    lines.push_back(Value::string(text.substr(0, text.size() - rest.size())));
    if (rest.empty()) break;
    text = rest.substr(rest.starts_with("\r\n") ? 2 : character_length(rest[0]));
  }
  return Value::list(std::move(lines));
}

Value in_case(std::string_view text, Case wanted) {
  std::string out;
  char32_t previous = 0;
  for (size_t at = 0; at < text.size();) {
    const char32_t character = read_character(text, at);
    append_limited(out, (is_capital(wanted, previous) ? upper_case : lower_case)(character));
    previous = character;
  }
  return Value::string(out);
}

}  // namespace taut::text::jinja
