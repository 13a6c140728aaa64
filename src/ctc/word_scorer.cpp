#include "ctc/word_scorer.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ctc/line_reader.hpp"

namespace taut::ctc {
namespace {

// These are the best values on the tuning sets of benchmarks/language_model.py.
constexpr double default_weight = 0.4, default_bonus = 0, default_unknown_penalty = 0.5;

uint32_t hash_with(uint32_t hash, char32_t character) { return (hash + character) * 0x9E3779B1; }

uint32_t hash_of(std::string_view word) {
  uint32_t hash = 0;
  Utf8Reader().read(word, [&](char32_t character) { hash = hash_with(hash, character); });
  return hash;
}

bool begins_a_known_word(const WordState& state) {
  return state.in_model != WordTree::nowhere || state.in_lexicon != WordTree::nowhere ||
         state.in_hotwords != WordTree::nowhere;
}

WordTree words_of_hotwords(const SearchOptions& options) {
  std::string text;
  for (const Hotword& word : options.hotwords)
    text += (word.text.empty() ? options.vocabulary->decode(word.labels) : word.text) + " ";
  std::vector<std::string_view> fields;
  split_fields(text, fields);
  std::vector<WordTree::Word> words;
  for (const std::string_view field : fields) words.push_back({field});
  return WordTree(words);
}

/// Tokens such as "<unk>" and "[UNK]" say nothing about the case of the text.
bool has_both_cases(const std::vector<std::string>& texts) {
  std::u32string capitals, others;
  for (const std::string& text : texts) {
    if (text.find_first_of("<[") != std::string::npos) continue;
    Utf8Reader().read(text, [&](char32_t character) {
      const char32_t folded = without_case(character);
      // A final sigma is small, although it folds to another letter.
      (folded == character || character == U'\u03C2' ? others : capitals) += folded;
    });
  }
  std::ranges::sort(others);
  return std::ranges::any_of(capitals,
                             [&](char32_t c) { return std::ranges::binary_search(others, c); });
}

/// Words of another script would all be unknown, and spoil the result with no error.
void require_common_letters(const std::vector<std::string>& texts, const WordTree& words,
                            std::string_view owner) {
  const auto begins_word = [&](char32_t character) {
    // Tokens that hold parts of characters may spell anything.
    return character == Utf8Reader::replacement ||
           words.next(WordTree::root, without_case(character)) != WordTree::nowhere;
  };
  require<InputError>(std::ranges::any_of(texts,
                                          [&](const std::string& text) {
                                            return std::ranges::any_of(characters_of(text),
                                                                       begins_word);
                                          }),
                      "the vocabulary can spell no word of the {}", owner);
}

}  // namespace

WordScorer::WordScorer(const SearchOptions& options, int64_t classes)
    : model_(options.language_model ? &options.language_model->internals() : nullptr),
      lexicon_(options.lexicon ? &options.lexicon->internals().tree : nullptr),
      weight_(options.language_weight.value_or(default_weight)),
      bonus_(options.word_bonus.value_or(default_bonus)),
      unknown_penalty_(options.unknown_penalty.value_or(default_unknown_penalty)) {
  require<InputError>(
      model_ || !(options.language_weight || options.word_bonus || options.unknown_penalty),
      "language_weight, word_bonus and unknown_penalty need a language model");
  if (empty()) return;
  require<InputError>(options.vocabulary.has_value(), "a {} holds text, so a vocabulary is needed",
                      model_ ? "language model" : "lexicon");
  constexpr double most = 1e6;
  require<InputError>(0 <= weight_ && weight_ <= most,
                      "language_weight must be from 0 to {}, but is {}", most, weight_);
  require<InputError>(std::abs(bonus_) <= most, "word_bonus must be from -{0} to {0}, but is {1}",
                      most, bonus_);
  require<InputError>(0 <= unknown_penalty_ && unknown_penalty_ <= most,
                      "unknown_penalty must be from 0 to {}, but is {}", most, unknown_penalty_);
  hotwords_ = words_of_hotwords(options);
  largest_word_score_ = model_ ? std::max(bonus_, 0.0) : 0;
  read_texts(options, classes);
  if (model_) require_common_letters(texts_, model_->tree, "language model");
  if (lexicon_) require_common_letters(texts_, *lexicon_, "lexicon");
}

void WordScorer::read_texts(const SearchOptions& options, int64_t classes) {
  texts_ = options.vocabulary->texts();
  texts_.resize(classes);
  texts_[options.scores.blank].clear();
  if (options.word_separator) texts_.at(*options.word_separator) = std::string(" ");
  has_spaces_ = std::ranges::any_of(
      texts_, [](const std::string& text) { return text.find(' ') != std::string::npos; });
  has_both_cases_ = has_both_cases(texts_);
  for (const std::string& text : texts_) {
    // Any label may cut a character short, and its first bytes may complete one.
    int ends = may_begin_word(Utf8Reader::replacement) ? 1 : 0;
    for (const char32_t c : characters_of(text))
      ends += is_space(c) || may_begin_word(c) || c == Utf8Reader::replacement ? 1 : 0;
    word_ends_.push_back(ends);
  }
}

bool WordScorer::may_begin_word(char32_t character) const {
  const bool is_apostrophe = character == '\'' || character == U'\u2019';
  return !has_spaces_ || (stands_alone(character) && !is_apostrophe);
}

WordState WordScorer::start() const {
  return {.context = model_ ? model_->first_context() : Ngrams::root};
}

WordState WordScorer::extended(WordState state, char32_t character) const {
  const char32_t folded = without_case(character);
  const auto next = [&](const WordTree* tree, WordTree::Node node) {
    return tree ? tree->next(state.length == 0 ? WordTree::root : node, folded) : WordTree::nowhere;
  };
  state.in_model = next(model_ ? &model_->tree : nullptr, state.in_model);
  state.in_lexicon = next(lexicon_, state.in_lexicon);
  state.in_hotwords = next(&hotwords_, state.in_hotwords);
  state.hash = hash_with(state.hash, character);
  ++state.length;
  return state;
}

double WordScorer::read_character(WordState& state, char32_t character) const {
  if (is_space(character)) return end_word(state);
  WordState longer = extended(state, character);
  double score = 0;
  if (!begins_a_known_word(longer) && may_begin_word(character)) {
    score = end_word(state);
    longer = extended(state, character);
    // Most models are made from text without punctuation, and have no opinion on it.
    if (!begins_a_known_word(longer) && is_punctuation(character)) return score;
  }
  state = longer;
  return score;
}

double WordScorer::log_probability_of_word(WordState& state) const {
  std::span<const WordId> words = model_->tree.words(state.in_model);
  if (words.empty()) words = {&model_->unknown, 1};
  if (has_both_cases_ && words.size() > 1) {
    const auto exact = std::ranges::find(words, state.hash,
                                         [&](WordId word) { return hash_of(model_->words[word]); });
    if (exact != words.end()) words = {exact, 1};
  }
  const Ngrams::Node before = state.context;
  double best = -INFINITY;
  for (const WordId word : words) {
    Ngrams::Node after = before;
    const double log_probability = model_->ngrams.advance(after, word);
    if (log_probability <= best) continue;
    best = log_probability;
    state.context = after;
  }
  // The search's bounds need this, even if the back-off weights are too large to be true.
  return std::min(best, 0.0);
}

// Without a cost for each character, many words run together would be cheaper as one unknown word.
double WordScorer::penalty_of(const WordState& state) const {
  return unknown_penalty_ * state.length;
}

double WordScorer::end_word(WordState& state) const {
  if (state.length == 0) return 0;
  const bool is_listed = !hotwords_.words(state.in_hotwords).empty() ||
                         (lexicon_ && !lexicon_->words(state.in_lexicon).empty());
  double score = lexicon_ && !is_listed ? -INFINITY : 0;
  if (model_ && score == 0) {
    score = weight_ * log_probability_of_word(state) + bonus_;
    if (!is_listed && model_->tree.words(state.in_model).empty()) score -= penalty_of(state);
  }
  state = {.context = state.context};
  return score;
}

// The credit never rises as a word grows, since ever fewer words remain that it could become.
double WordScorer::credit_of(const WordState& state) const {
  if (state.length == 0) return 0;
  const bool may_be_listed =
      state.in_lexicon != WordTree::nowhere || state.in_hotwords != WordTree::nowhere;
  if (lexicon_ && !may_be_listed) return -INFINITY;
  if (!model_) return 0;
  const double as_unknown =
      weight_ * model_->ngrams.unigram(model_->unknown) - (may_be_listed ? 0 : penalty_of(state));
  if (state.in_model == WordTree::nowhere) return as_unknown;
  return std::max(as_unknown, weight_ * model_->tree.best_score(state.in_model));
}

double WordScorer::advance(WordState& state, int64_t label) const {
  double score = 0;
  Utf8Reader reader = state.reader;
  reader.read(texts_[label],
              [&](char32_t character) { score += read_character(state, character); });
  state.reader = reader;
  state.credit = static_cast<float>(credit_of(state));
  return state.credit == -INFINITY ? -INFINITY : score;
}

double WordScorer::final_score(WordState state) const {
  double score = 0;
  Utf8Reader(state.reader).finish([&](char32_t c) { score += read_character(state, c); });
  score += end_word(state);
  if (model_) score += weight_ * model_->log_probability_of_end(state.context);
  return score;
}

}  // namespace taut::ctc
