#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/piece.hpp"

namespace taut::text {

/// SentencePiece's table of replacements, which tokenizer.json calls "Precompiled". It is a
/// double-array trie, whose leaves point into a list of strings that end in zero bytes.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view base64);

  void append_mapped(Piece text, PieceBuffer& out) const;

 private:
  /// Returns the replacement for the shortest key with which the text begins.
  std::optional<std::string_view> find(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace taut::text
