#pragma once

#include <string>
#include <vector>

#include "text/added_tokens.hpp"
#include "text/setting.hpp"
#include "text/vocabulary.hpp"

namespace taut::text {

/// What a tokenizer.json holds. Its large tables are packed while they are read, since as JSON
/// values they would take over ten times the memory.
struct TokenizerFile {
  static TokenizerFile read(const std::string& path);

  /// The whole file, in which those tables are empty.
  Value settings;
  Vocabulary vocabulary;
  /// A Unigram model has a score for each token.
  std::vector<double> scores;
  /// A BPE model has the left and the right token of each merge in turn.
  StringList merges;
  std::vector<AddedToken> added_tokens;
};

}  // namespace taut::text
