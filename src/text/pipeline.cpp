#include "text/pipeline.hpp"

#include <algorithm>
#include <numeric>

#include "base/errors.hpp"
#include "text/limits.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

WordModel read_model(const Setting& model, const Vocabulary& vocabulary, TokenizerFile& file) {
  require(!vocabulary.ids().empty(), "model.vocab is missing or empty");
  // Early files name no type, which then follows from what they hold.
  std::string_view implied = "WordLevel";
  if (!model["max_input_chars_per_word"].is_null()) implied = "WordPiece";
  if (!model["merges"].is_null()) implied = "BPE";
  if (!file.scores.empty()) implied = "Unigram";

  const std::string type = model["type"].text(implied);
  if (type == "BPE") return read_bpe(model, vocabulary, file.merges);
  if (type == "WordPiece") return read_word_piece(model, vocabulary);
  if (type == "Unigram") return read_unigram(model, vocabulary, std::move(file.scores));
  Setting(Value::string(type), "model.type").refuse();
}

std::vector<uint32_t> positions_in(std::string_view text) {
  std::vector<uint32_t> positions(text.size());
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

}  // namespace

Pipeline::Pipeline(TokenizerFile file) : Pipeline(file, Setting(file.settings, "")) {}

Pipeline::Pipeline(TokenizerFile& file, const Setting& root)
    : vocabulary_(std::move(file.vocabulary)),
      normalizer_(root["normalizer"]),
      pre_tokenizer_(root["pre_tokenizer"]),
      model_(read_model(root["model"], vocabulary_, file)),
      post_processor_(root["post_processor"]),
      decoder_(root["decoder"]) {
  if (!root["padding"].is_null()) padding_id_ = root["padding"]["pad_id"].count();
  add_tokens(std::move(file.added_tokens));
}

void Pipeline::add_tokens(std::vector<AddedToken> tokens) {
  std::vector<AddedToken> raw, normalized;
  StringList raw_spellings, normalized_spellings;
  for (AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    // Hugging Face's library numbers them in this way, whatever ids the file gives.
    const int64_t next_id = std::max<int64_t>(std::ssize(vocabulary_.ids()), added_.id_limit());
    token.id = id_of(token.content).value_or(next_id);
    added_.add(token.content, token.id);
    is_special_.resize(added_.id_limit());
    if (token.is_special) is_special_[token.id] = true;

    PieceBuffer buffer;
    const std::vector<uint32_t> positions = positions_in(token.content);
    Piece spelling = {token.content, positions.data()};
    if (token.is_normalized) spelling = normalizer_.normalize(spelling, buffer);
    added_spellings_.add(spelling.bytes, token.id);
    (token.is_normalized ? normalized_spellings : raw_spellings).add(spelling.bytes);
    (token.is_normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_finder_ = {std::move(raw), raw_spellings};
  normalized_finder_ = {std::move(normalized), normalized_spellings};
}

std::vector<Token> Pipeline::tokenize(std::string_view text) const {
  require<InputError>(text.size() <= max_text_bytes, "a text may have at most {} MiB",
                      max_text_bytes >> 20);
  require_utf8(text, "the text");
  const std::vector<uint32_t> positions = positions_in(text);
  std::vector<Token> tokens;
  const PieceVisitor add_word = [&](Piece word) { model_(word, tokens); };
  raw_finder_.split({text, positions.data()}, tokens, [&](Piece raw) {
    PieceBuffer buffer;
    normalized_finder_.split(normalizer_.normalize(raw, buffer), tokens,
                             [&](Piece plain) { pre_tokenizer_.split(plain, add_word); });
  });
  return tokens;
}

std::string Pipeline::decode(std::span<const int64_t> ids, bool special_tokens) const {
  Decoder::Tokens tokens;
  tokens.reserve(ids.size());
  for (const int64_t id : ids) {
    require<InputError>(id >= 0, "a token's id cannot be negative, but is {}", id);
    if (!special_tokens && id < std::ssize(is_special_) && is_special_[id]) continue;
    std::optional<std::string_view> token = added_spellings_.token(id);
    if (!token) token = vocabulary_.token(id);
    if (token) tokens.emplace_back(*token);
  }
  return decoder_.decode(std::move(tokens));
}

int64_t Pipeline::vocabulary_size() const {
  return std::max(vocabulary_.id_limit(), added_.id_limit());
}

std::optional<int64_t> Pipeline::id_of(std::string_view token) const {
  const std::optional<int32_t> added = added_.find(token);
  return added ? added : vocabulary_.find(token);
}

}  // namespace taut::text
