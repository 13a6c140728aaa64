#include "text/character_map.hpp"

#include "base/errors.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

void require_intact(bool condition) {
  require(condition, "the normaliser's precompiled_charsmap is damaged");
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = digits.find(digit);
    require_intact(value != digits.npos);
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

uint32_t little_endian(std::string_view bytes, size_t at) {
  uint32_t value = 0;
  for (int i = 3; i >= 0; --i) value = value << 8 | static_cast<unsigned char>(bytes[at + i]);
  return value;
}

// These are the fields of a unit. A leaf has its top bit set, so its label equals no byte.
uint32_t label_of(uint32_t unit) { return unit & 0x800000FF; }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t children_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }
uint32_t value_of(uint32_t leaf) { return leaf & 0x7FFFFFFF; }

}  // namespace

CharacterMap::CharacterMap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  require_intact(bytes.size() >= 8);
  const size_t trie_bytes = little_endian(bytes, 0);
  require_intact(trie_bytes > 0 && trie_bytes % 4 == 0 && trie_bytes <= bytes.size() - 4);
  for (size_t at = 0; at < trie_bytes; at += 4) units_.push_back(little_endian(bytes, 4 + at));
  replacements_ = bytes.substr(4 + trie_bytes);
  require_intact(valid_utf8_prefix(replacements_) == replacements_.size());
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  size_t at = children_of(units_[0]);
  for (const unsigned char byte : text) {
    at ^= byte;
    if (byte == 0 || at >= units_.size() || label_of(units_[at]) != byte) break;
    const uint32_t unit = units_[at];
    at ^= children_of(unit);
    if (!has_leaf(unit)) continue;
    require_intact(at < units_.size());
    const size_t begin = value_of(units_[at]);
    require_intact(begin < replacements_.size() && !is_continuation(replacements_[begin]));
    return replacements_.c_str() + begin;
  }
  return std::nullopt;
}

void CharacterMap::append_mapped(Piece text, PieceBuffer& out) const {
  size_t copied = 0;
  const auto replace = [&](size_t begin, size_t end) {
    const auto replacement = find(text.bytes.substr(begin, end - begin));
    if (!replacement) return false;
    out.append(text.slice(copied, begin));
    out.append(*replacement, text.origins[begin]);
    copied = end;
    return true;
  };
  // SentencePiece takes the longest key at each place. Hugging Face's library, with which the
  // models of the hub are used, instead replaces each short cluster as a whole.
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = grapheme_end(text.bytes, begin);
    if (end - begin < 6 && replace(begin, end)) continue;
    for (size_t at = begin; at < end; at += character_length(text.bytes[at]))
      replace(at, at + character_length(text.bytes[at]));
  }
  out.append(text.slice(copied, text.size()));
}

}  // namespace taut::text
