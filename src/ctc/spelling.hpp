#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "taut/ctc.hpp"

namespace taut::ctc {

/// Whether the token is one of the usual names of the blank.
bool is_blank(std::string_view token);
/// The class of the token that is likeliest to be the blank.
std::optional<int64_t> find_blank(const std::vector<std::string>& tokens);

/// The bytes that each token adds to a text. How words and bytes are marked follows from the
/// tokens.
std::vector<std::string> texts_of(const std::vector<std::string>& tokens);

std::string with_single_spaces(const std::string& text);

/// Cuts texts into tokens.
class Speller {
 public:
  /// If two tokens have one text, the speller takes the first that is not the name of a byte.
  Speller(const std::vector<std::string>& tokens, const std::vector<std::string>& texts);

  /// A spelling with the fewest tokens, with the spaces at either end that the tokens bring along.
  /// Where the spaces only follow from marks, as in WordPiece, punctuation may begin a new word.
  /// If there is none, it throws an InputError that shows the words as `shown`.
  Labels spell(const std::string& words, std::string_view shown) const;
  /// Whether some tokens give the words, with or without spaces beside punctuation.
  bool can_spell(const std::string& words) const;

 private:
  struct Attempt {
    std::optional<Labels> labels;
    /// The text that the furthest attempt could not spell.
    std::string rest;
  };
  /// With `splits`, a token may add a space that the words lack, beside punctuation or the like.
  Attempt attempt(const std::string& words, bool splits) const;

  std::unordered_map<std::string, int64_t> labels_;
  size_t longest_ = 0;
  bool starts_words_ = false, ends_words_ = false, implies_spaces_ = false;
};

}  // namespace taut::ctc
