#include "text/byte_spellings.hpp"

#include <fmt/core.h>

#include <charconv>

#include "text/unicode.hpp"

namespace taut::text {
namespace {

/// Latin-1's visible characters stand for themselves, and the other bytes follow from U+0100 on.
struct Alphabet {
  Alphabet() : bytes(256, -1) {
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_visible = ('!' <= byte && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = utf8_of(is_visible ? byte : bytes.size());
      (is_visible ? bytes[byte] : bytes.emplace_back()) = byte;
    }
  }

  std::string characters[256];
  /// The byte for each character, or -1.
  std::vector<int> bytes;
};

const Alphabet& alphabet() {
  static const Alphabet only;
  return only;
}

}  // namespace

void append_byte_level(Piece text, PieceBuffer& out) {
  const auto& characters = alphabet().characters;
  size_t copied = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string& character = characters[static_cast<unsigned char>(text.bytes[at])];
    if (character.size() == 1) continue;
    out.append(text.slice(copied, at));
    out.append(character, text.origins[at]);
    copied = at + 1;
  }
  out.append(text.slice(copied, text.size()));
}

std::string from_byte_level(std::string_view token) {
  const std::vector<int>& bytes = alphabet().bytes;
  std::string out;
  for (size_t at = 0; at < token.size();) {
    const char32_t character = read_character(token, at);
    if (character >= bytes.size() || bytes[character] < 0) return std::string(token);
    out += static_cast<char>(bytes[character]);
  }
  return out;
}

std::string fallback_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace taut::text
