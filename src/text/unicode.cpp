#include "text/unicode.hpp"

#include <utf8proc.h>

#include <cstring>

#include "base/errors.hpp"

namespace taut::text {
namespace {

/// Returns the length of the first character, or a negative number if it is broken.
utf8proc_ssize_t decode(std::string_view bytes, utf8proc_int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                          std::ssize(bytes), &character);
}

/// Whether further bytes could make one character of these two or three.
bool is_cut_short(std::string_view bytes) {
  std::string completed(bytes);
  completed.resize(4, '\x80');
  utf8proc_int32_t character = 0;
  return decode(completed, character) > std::ssize(bytes);
}

bool is_in(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(character);
  return first <= category && category <= last;
}

}  // namespace

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    utf8proc_int32_t character = 0;
    const auto length = (bytes[at] & 0x80) == 0 ? 1 : decode(bytes.substr(at), character);
    if (length < 0) break;
    at += length;
  }
  return at;
}

void require_utf8(std::string_view bytes, std::string_view what) {
  const size_t valid = valid_utf8_prefix(bytes);
  if (valid == bytes.size()) return;
  fail<InputError>("{} is not valid UTF-8: the byte at offset {} is 0x{:02X}", what, valid,
                   static_cast<unsigned char>(bytes[valid]));
}

std::string repaired_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_utf8_prefix(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    size_t broken = 1;
    while (broken < 3 && broken < bytes.size() && is_cut_short(bytes.substr(0, broken + 1)))
      ++broken;
    text += "\uFFFD";
    bytes.remove_prefix(broken);
  }
}

char32_t first_character(std::string_view text) {
  utf8proc_int32_t character = 0;
  ensure(decode(text, character) > 0, "a text was cut within a character");
  return character;
}

size_t character_count(std::string_view text) {
  size_t count = 0;
  for (const char byte : text) count += !is_continuation(byte);
  return count;
}

std::string utf8_of(char32_t character) {
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(character, bytes)};
}

bool is_space(char32_t character) {
  if (character < 0x80) return character == ' ' || ('\t' <= character && character <= '\r');
  return character == 0x85 || is_in(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_punctuation(char32_t character) {
  return is_in(character, UTF8PROC_CATEGORY_PC,
               character < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_number(char32_t character) {
  return is_in(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_letter(char32_t character) {
  return is_in(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_mark(char32_t character) {
  return is_in(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_nonspacing_mark(char32_t character) {
  return utf8proc_category(character) == UTF8PROC_CATEGORY_MN;
}

bool is_control(char32_t character) {
  return is_in(character, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_unassigned(char32_t character) {
  return utf8proc_category(character) == UTF8PROC_CATEGORY_CN;
}

// utf8proc maps one character to one, which is wrong for the dotted capital I and the sharp s.
std::string lower_case(char32_t character) {
  return character == U'\u0130' ? "i\u0307" : utf8_of(utf8proc_tolower(character));
}

std::string upper_case(char32_t character) {
  return character == U'\u00DF' ? "SS" : utf8_of(utf8proc_toupper(character));
}

size_t grapheme_end(std::string_view text, size_t begin) {
  size_t end = begin;
  char32_t last = read_character(text, end);
  utf8proc_int32_t state = 0;
  for (size_t at = end; at < text.size(); end = at) {
    const char32_t next = read_character(text, at);
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
  }
  return end;
}

size_t find_text(std::string_view text, std::string_view wanted, size_t from) {
  if (wanted.empty()) return from;
  if (from >= text.size()) return text.npos;
  const void* found = memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  return found ? static_cast<const char*>(found) - text.data() : text.npos;
}

}  // namespace taut::text
