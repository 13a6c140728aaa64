// Unigram: a word is the tokens whose scores have the highest sum, which Viterbi's algorithm finds.

#include <algorithm>

#include "text/trie.hpp"
#include "text/unicode.hpp"
#include "text/unknown_text.hpp"
#include "text/word_model.hpp"

namespace taut::text {
namespace {

/// SentencePiece scores an unknown character this far below the rarest token.
constexpr double unknown_penalty = 10;

class Unigram {
 public:
  Unigram(const Setting& model, const Vocabulary& vocabulary, std::vector<double> scores)
      : vocabulary_(&vocabulary),
        trie_(vocabulary.tokens()),
        scores_(std::move(scores)),
        unknown_id_(model["unk_id"].count(-1)),
        falls_back_(model["byte_fallback"].flag(false)) {
    if (scores_.empty() || scores_.size() != vocabulary.ids().size())
      model["vocab"].reject("a list of tokens with their scores");
    if (unknown_id_ >= vocabulary.id_limit()) model["unk_id"].reject("the id of a token");
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - unknown_penalty;
  }

  void operator()(Piece word, std::vector<Token>& out) const {
    const std::vector<Path> best = best_paths(word.bytes);
    const size_t first = out.size();
    for (size_t end = word.size(), begin = 0; end > 0; end = begin) {
      begin = best[end].begin;
      if (best[end].id != unknown_id_) {
        out.push_back(token_for(best[end].id, word.slice(begin, end)));
        continue;
      }
      while (begin > 0 && best[begin].id == unknown_id_) begin = best[begin].begin;
      const size_t run = out.size();
      append_unknown(word.slice(begin, end), out);
      std::reverse(out.begin() + run, out.end());
    }
    std::reverse(out.begin() + first, out.end());
  }

 private:
  /// The best way to reach a position: its score, and its last token with where that begins.
  struct Path {
    double score = 0;
    int32_t begin = -1;
    int32_t id = -1;
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t at = 0; at < word.size(); at += character_length(word[at])) {
      const auto offer = [&](size_t length, int32_t id, double score) {
        Path& old = best[at + length];
        score += best[at].score;
        if (old.begin < 0 || score > old.score) old = {score, static_cast<int32_t>(at), id};
      };
      bool is_known = false;
      trie_.visit_matches("", word.substr(at), [&](Trie::Match match) {
        offer(match.length, match.key, scores_[match.key]);
        is_known |= match.length == character_length(word[at]);
      });
      if (!is_known) offer(character_length(word[at]), unknown_id_, unknown_score_);
    }
    return best;
  }

  void append_unknown(Piece run, std::vector<Token>& out) const {
    const std::optional<int32_t> id = vocabulary_->find(run.bytes);
    if (!id && falls_back_ && append_fallback_bytes(*vocabulary_, run.bytes, run, out)) return;
    require<InputError>(id || unknown_id_ >= 0,
                        "the vocabulary has neither \"{}\" nor a token for what is unknown",
                        run.bytes.substr(0, character_length(run.bytes[0])));
    out.push_back(token_for(id.value_or(unknown_id_), run));
  }

  const Vocabulary* vocabulary_;
  Trie trie_;
  std::vector<double> scores_;
  int32_t unknown_id_;
  double unknown_score_ = 0;
  bool falls_back_;
};

}  // namespace

WordModel read_unigram(const Setting& model, const Vocabulary& vocabulary,
                       std::vector<double> scores) {
  return Unigram(model, vocabulary, std::move(scores));
}

}  // namespace taut::text
