#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace taut::ctc {

/// Decodes UTF-8 incrementally, since a token may hold only a part of a character.
class Utf8Reader {
 public:
  /// This character replaces bytes that are not valid UTF-8.
  static constexpr char32_t replacement = 0xFFFD;

  /// Calls emit(character) for each one that ends in these bytes.
  template <class Emit>
  void read(std::string_view bytes, const Emit& emit) {
    for (const unsigned char byte : bytes) {
      if (missing_ > 0 && !continues_with(byte)) finish(emit);
      if (missing_ > 0) {
        bits_ = bits_ << 6 | (byte & 0x3F);
        is_lead_ = false;
        if (--missing_ == 0) emit(char32_t{bits_});
      } else if (byte < 0xC2 || byte > 0xF4) {
        emit(byte < 0x80 ? char32_t{byte} : replacement);
      } else {
        missing_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
        bits_ = byte & 0x3F >> missing_;
        is_lead_ = true;
      }
    }
  }

  /// Ends a character that was cut short.
  template <class Emit>
  void finish(const Emit& emit) {
    if (missing_ > 0) emit(replacement);
    missing_ = 0;
  }

 private:
  bool continues_with(unsigned char byte) const;

  uint32_t bits_ : 21 = 0;
  uint32_t missing_ : 2 = 0;
  uint32_t is_lead_ : 1 = 0;
};

std::u32string characters_of(std::string_view utf8);
std::string utf8_of(std::u32string_view characters);

/// Folds the case: a capital letter and its small form give the same result.
char32_t without_case(char32_t character);
bool is_space(char32_t character);
/// Whether words may begin and end beside it with no space, as with punctuation and in Chinese.
bool stands_alone(char32_t character);
bool is_punctuation(char32_t character);

}  // namespace taut::ctc
