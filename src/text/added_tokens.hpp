#pragma once

#include <string>
#include <vector>

#include "text/pre_tokenizer.hpp"
#include "text/trie.hpp"

namespace taut::text {

/// An entry of tokenizer.json's "added_tokens". Such a token is found before the text is split.
struct AddedToken {
  explicit AddedToken(const Setting& setting);

  std::string content;
  int32_t id = 0;
  bool is_special;
  /// Whether it is looked for after the text has been normalised.
  bool is_normalized;
  /// Whether it does not match within a word.
  bool is_single_word;
  /// Whether it swallows the white space on that side.
  bool strips_left;
  bool strips_right;
};

/// Finds a set of added tokens in a text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  AddedTokenFinder() = default;
  /// `spellings` has the text to look for, for each of the tokens.
  AddedTokenFinder(std::vector<AddedToken> tokens, const StringList& spellings);

  /// Appends the tokens that it finds, and visits the text between them at its turn.
  void split(Piece text, std::vector<Token>& out, const PieceVisitor& visit) const;

 private:
  std::vector<AddedToken> tokens_;
  Trie trie_;
  /// Most bytes begin no token, and this says so faster than the trie.
  std::vector<bool> begins_token_ = std::vector<bool>(256);
};

}  // namespace taut::text
