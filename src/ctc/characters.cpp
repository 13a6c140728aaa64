#include "ctc/characters.hpp"

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <utility>

namespace taut::ctc {

// The second byte rules out longer forms of short characters, surrogates, and all past U+10FFFF.
bool Utf8Reader::continues_with(unsigned char byte) const {
  if ((byte & 0xC0) != 0x80) return false;
  if (!is_lead_ || missing_ == 1) return true;
  const uint32_t top = bits_ << 6 | (byte & 0x3F);
  return missing_ == 2 ? top >= 0x20 && (top < 0x360 || top >= 0x380) : top >= 0x10 && top < 0x110;
}

std::u32string characters_of(std::string_view utf8) {
  std::u32string characters;
  const auto append = [&](char32_t character) { characters += character; };
  Utf8Reader reader;
  reader.read(utf8, append);
  reader.finish(append);
  return characters;
}

std::string utf8_of(std::u32string_view characters) {
  std::string utf8;
  for (const char32_t character : characters) {
    int more = int{character >= 0x80} + int{character >= 0x800} + int{character >= 0x10000};
    utf8 += static_cast<char>((more == 0 ? 0 : 0xFF80 >> more) | character >> 6 * more);
    while (more-- > 0) utf8 += static_cast<char>(0x80 | (character >> 6 * more & 0x3F));
  }
  return utf8;
}

char32_t without_case(char32_t character) {
  if (character < 0x80) return 'A' <= character && character <= 'Z' ? character + 32 : character;
  // The process's own locale may know only ASCII. Going by the capital joins both small sigmas.
  static auto* const unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return unicode ? towlower_l(towupper_l(character, unicode), unicode) : character;
}

bool is_space(char32_t character) {
  return character == ' ' || (9 <= character && character <= 13);
}

bool stands_alone(char32_t character) {
  constexpr std::pair<char32_t, char32_t> ranges[] = {
      {0, '0' - 1},     {'9' + 1, 'A' - 1}, {'Z' + 1, 'a' - 1},
      {'z' + 1, 0xBF},   // The signs of ASCII and Latin-1.
      {0x60C, 0x61F},    // Arabic punctuation.
      {0x964, 0x965},    // Indic full stops.
      {0xE00, 0x109F},   // Thai, Lao, Tibetan and Burmese.
      {0x1780, 0x17FF},  // Khmer.
      {0x2010, 0xA4CF},  // Punctuation, symbols, Chinese and Japanese.
      {0xAC00, 0xD7AF},  // Korean, which joins particles to names.
      {0xF900, 0xFAFF}, {0xFF00, 0xFFEF},   {0x1F000, 0x3FFFF}  // More symbols and Chinese.
  };
  const auto* range =
      std::ranges::find_if(ranges, [&](const auto& each) { return character <= each.second; });
  return range != std::end(ranges) && range->first <= character;
}

bool is_punctuation(char32_t character) {
  constexpr std::u32string_view others =
      U"\u060C\u061B\u061F\u0964\u0965\uFF01\uFF08\uFF09\uFF0C\uFF0E\uFF1A\uFF1B\uFF1F";
  return (character <= 0xBF && stands_alone(character)) ||
         (0x2010 <= character && character <= 0x205E) ||
         (0x3001 <= character && character <= 0x3011 &&
          (character < 0x3005 || character > 0x3007)) ||
         others.find(character) != std::u32string_view::npos;
}

}  // namespace taut::ctc
