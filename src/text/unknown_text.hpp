#pragma once

// What the models do with text that their vocabulary lacks.

#include <string_view>
#include <vector>

#include "base/errors.hpp"
#include "text/byte_spellings.hpp"
#include "text/piece.hpp"
#include "text/vocabulary.hpp"

namespace taut::text {

/// Files may name an unknown token that they lack, which is harmless until a text needs it.
inline int32_t unknown_id(const Vocabulary& vocabulary, std::string_view token) {
  const std::optional<int32_t> id = vocabulary.find(token);
  require(id.has_value(), "the text needs the unknown token \"{}\", which the vocabulary lacks",
          token);
  return *id;
}

/// Appends a token for each of the bytes, all of which stand for `source`. If the vocabulary lacks
/// one of them, it appends nothing and returns false.
inline bool append_fallback_bytes(const Vocabulary& vocabulary, std::string_view bytes,
                                  Piece source, std::vector<Token>& out) {
  const size_t size_before = out.size();
  for (const char byte : bytes) {
    const std::optional<int32_t> id = vocabulary.find(fallback_token(byte));
    if (!id) {
      out.resize(size_before);
      return false;
    }
    out.push_back(token_for(*id, source));
  }
  return true;
}

}  // namespace taut::text
