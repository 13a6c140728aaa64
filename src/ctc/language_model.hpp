#pragma once

#include "ctc/arpa.hpp"
#include "ctc/word_tree.hpp"
#include "taut/ctc_language_model.hpp"

namespace taut::ctc {

struct LanguageModel::Impl : Arpa {
  /// Returns the context in which a sentence's first word stands.
  Ngrams::Node first_context() const;
  /// Returns the log-probability that the sentence ends after the context.
  double log_probability_of_end(Ngrams::Node context) const;

  /// Holds the words with their own log-probabilities, but not the markers such as <s>.
  WordTree tree;
};

struct Lexicon::Impl {
  std::vector<std::string> words;
  WordTree tree;
};

}  // namespace taut::ctc
