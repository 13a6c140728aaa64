#pragma once

#include <functional>
#include <vector>

#include "text/piece.hpp"
#include "text/setting.hpp"
#include "text/vocabulary.hpp"

namespace taut::text {

/// Appends the tokens of one word, as tokenizer.json's "model" says. It refers to the vocabulary
/// that it was made with.
using WordModel = std::function<void(Piece word, std::vector<Token>& out)>;

/// `merges` holds the left and the right token of each merge in turn.
WordModel read_bpe(const Setting& model, const Vocabulary& vocabulary, const StringList& merges);
WordModel read_word_piece(const Setting& model, const Vocabulary& vocabulary);
/// `scores` holds the logarithm of each token's probability.
WordModel read_unigram(const Setting& model, const Vocabulary& vocabulary,
                       std::vector<double> scores);

}  // namespace taut::text
