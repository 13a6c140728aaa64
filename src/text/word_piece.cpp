// WordPiece: a word is the longest token that begins it, then the longest that continues it, and so
// on. If that fails anywhere, the whole word is unknown.

#include "text/trie.hpp"
#include "text/unicode.hpp"
#include "text/unknown_text.hpp"
#include "text/word_model.hpp"

namespace taut::text {
namespace {

class WordPiece {
 public:
  WordPiece(const Setting& model, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        trie_(vocabulary.tokens()),
        prefix_(model["continuing_subword_prefix"].text("##")),
        unknown_(model["unk_token"].text("[UNK]")),
        max_characters_(model["max_input_chars_per_word"].count(100)) {}

  void operator()(Piece word, std::vector<Token>& out) const {
    const size_t size_before = out.size();
    if (character_count(word.bytes) <= max_characters_ && append_pieces(word, out)) return;
    out.resize(size_before);
    out.push_back(token_for(unknown_id(*vocabulary_, unknown_), word));
  }

 private:
  bool append_pieces(Piece word, std::vector<Token>& out) const {
    for (size_t at = 0; at < word.size();) {
      const auto [length, entry] =
          trie_.longest_match(at > 0 ? prefix_ : std::string_view(), word.bytes.substr(at));
      if (length == 0) return false;
      out.push_back(token_for(vocabulary_->ids()[entry], word.slice(at, at + length)));
      at += length;
    }
    return true;
  }

  const Vocabulary* vocabulary_;
  Trie trie_;
  std::string prefix_;
  std::string unknown_;
  size_t max_characters_;
};

}  // namespace

WordModel read_word_piece(const Setting& model, const Vocabulary& vocabulary) {
  return WordPiece(model, vocabulary);
}

}  // namespace taut::text
