#pragma once

#include <string>
#include <vector>

#include "ctc/language_model.hpp"
#include "ctc/scratch.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {

/// Cuts a growing sequence of labels into words, and scores them by the language model and the
/// lexicon of the options, which must outlive it. It follows the characters that the labels spell,
/// so it does not matter which tokens the acoustic model chooses.
class WordScorer {
 public:
  /// Throws InputError for options that make no sense.
  WordScorer(const SearchOptions& options, int64_t classes);

  bool empty() const { return !model_ && !lexicon_; }
  WordState start() const;
  /// Moves the state on by a label, and returns the scores of the words that this completes. That
  /// is -inf if the lexicon rules the text out.
  double advance(WordState& state, int64_t label) const;
  /// Returns the score of the last word and of the sentence's end, if the sequence ends here.
  double final_score(WordState state) const;

  /// Returns whether the label can complete a word. No other label raises a prefix's score.
  bool may_end_word(int64_t label) const { return word_ends_[label] > 0; }
  /// Returns the most that `advance` gives for this label.
  double largest_gain(int64_t label) const { return word_ends_[label] * largest_word_score_; }

 private:
  void read_texts(const SearchOptions& options, int64_t classes);
  /// Returns whether a new word may begin at this character with no space before it.
  bool may_begin_word(char32_t character) const;
  WordState extended(WordState state, char32_t character) const;
  double read_character(WordState& state, char32_t character) const;
  double end_word(WordState& state) const;
  /// Returns the log-probability of the word that ends at the state, and moves its context on.
  double log_probability_of_word(WordState& state) const;
  double penalty_of(const WordState& state) const;
  double credit_of(const WordState& state) const;

  const LanguageModel::Impl* model_ = nullptr;
  const WordTree* lexicon_ = nullptr;
  /// The words of the hotwords count as if the lexicon had them.
  WordTree hotwords_;
  double weight_, bonus_, unknown_penalty_;
  /// For each class, these are its text and the most words that it can complete.
  std::vector<std::string> texts_;
  std::vector<int> word_ends_;
  bool has_spaces_ = false, has_both_cases_ = false;
  double largest_word_score_ = 0;
};

}  // namespace taut::ctc
