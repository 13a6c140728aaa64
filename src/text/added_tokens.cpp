#include "text/added_tokens.hpp"

#include <algorithm>

#include "text/pattern.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

bool is_word_character_at(std::string_view text, size_t at) {
  static const Pattern word_character = regex_pattern(R"([\w\u200C\u200D])");
  bool matches = false;
  word_character(text.substr(at, character_length(text[at])),
                 [&](size_t, size_t) { matches = true; });
  return matches;
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character_at(text, character_before(text, begin))) ||
         (end < text.size() && is_word_character_at(text, end));
}

}  // namespace

AddedToken::AddedToken(const Setting& setting)
    : content(setting["content"].text()),
      is_special(setting["special"].flag(false)),
      is_normalized(setting["normalized"].flag(!is_special)),
      is_single_word(setting["single_word"].flag(false)),
      strips_left(setting["lstrip"].flag(false)),
      strips_right(setting["rstrip"].flag(false)) {}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens, const StringList& spellings)
    : tokens_(std::move(tokens)), trie_(spellings) {
  for (size_t i = 0; i < spellings.size(); ++i)
    if (!spellings[i].empty()) begins_token_[static_cast<unsigned char>(spellings[i][0])] = true;
}

void AddedTokenFinder::split(Piece text, std::vector<Token>& out, const PieceVisitor& visit) const {
  const std::string_view bytes = text.bytes;
  size_t done = 0;
  for (size_t at = 0; at < bytes.size();) {
    const Trie::Match match = begins_token_[static_cast<unsigned char>(bytes[at])]
                                  ? trie_.longest_match("", bytes.substr(at))
                                  : Trie::Match();
    size_t begin = at, end = at + match.length;
    at = std::max(at + 1, end);
    if (match.length == 0) continue;
    const AddedToken& token = tokens_[match.key];
    if (token.is_single_word && touches_word(bytes, begin, end)) continue;

    // A token of white space may lie within what the one before it has swallowed.
    if (token.strips_left) {
      begin = done + strip_right(bytes.substr(done, std::max(begin, done) - done), is_space).size();
    }
    if (token.strips_right)
      end = bytes.size() - strip_left(bytes.substr(std::max(end, done)), is_space).size();
    if (begin > done) visit(text.slice(done, begin));
    if (end > begin) out.push_back(token_for(token.id, text.slice(begin, end)));
    done = end;
  }
  if (done < bytes.size()) visit(text.slice(done, bytes.size()));
}

}  // namespace taut::text
