#pragma once

// Characters and their properties. Unless it says otherwise, a function expects valid UTF-8.

#include <cstddef>
#include <string>
#include <string_view>

namespace taut::text {

/// Returns the length of the longest prefix of any bytes that is valid UTF-8.
size_t valid_utf8_prefix(std::string_view bytes);
/// Throws an InputError that names `what` and the first bad byte.
void require_utf8(std::string_view bytes, std::string_view what);
/// Puts U+FFFD in the place of each broken character, as Unicode recommends.
std::string repaired_utf8(std::string_view bytes);

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// Returns the length in bytes of the character that begins with this byte.
inline size_t character_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

char32_t first_character(std::string_view text);

/// Returns the character at `at`, and moves `at` past it.
inline char32_t read_character(std::string_view text, size_t& at) {
  const size_t begin = at;
  at += character_length(text[at]);
  return at == begin + 1 ? text[begin] : first_character(text.substr(begin));
}

/// Returns where the character that ends at `end` begins.
inline size_t character_before(std::string_view text, size_t end) {
  while (is_continuation(text[--end])) continue;
  return end;
}

size_t character_count(std::string_view text);
std::string utf8_of(char32_t character);

/// Whether it has Unicode's property White_Space.
bool is_space(char32_t character);
/// Whether it is punctuation in Unicode, or one of ASCII's symbols.
bool is_punctuation(char32_t character);
bool is_number(char32_t character);
bool is_letter(char32_t character);
bool is_mark(char32_t character);
bool is_nonspacing_mark(char32_t character);
/// Whether it is a control, a format character or for private use.
bool is_control(char32_t character);
bool is_unassigned(char32_t character);

std::string lower_case(char32_t character);
std::string upper_case(char32_t character);

/// Return the text without the characters at that end for which `is_stripped` holds.
template <class Predicate>
std::string_view strip_left(std::string_view text, const Predicate& is_stripped) {
  while (!text.empty() && is_stripped(first_character(text)))
    text.remove_prefix(character_length(text[0]));
  return text;
}

template <class Predicate>
std::string_view strip_right(std::string_view text, const Predicate& is_stripped) {
  while (!text.empty()) {
    const size_t last = character_before(text, text.size());
    if (!is_stripped(first_character(text.substr(last)))) break;
    text = text.substr(0, last);
  }
  return text;
}

/// Returns where the grapheme cluster that begins at `begin` ends.
size_t grapheme_end(std::string_view text, size_t begin);

/// Like std::string_view::find, but in linear time whatever the two hold.
size_t find_text(std::string_view text, std::string_view wanted, size_t from = 0);

}  // namespace taut::text
