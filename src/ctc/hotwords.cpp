#include "ctc/hotwords.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ctc/spelling.hpp"

namespace taut::ctc {
namespace {

/// The symbol between words. It never comes twice in a row.
constexpr int64_t boundary = ' ';

/// A boost is the log of the odds by which a hotword may overrule the model. One of 10 reaches the
/// scores that a model gives to any token in any frame, and the word then turns up everywhere. The
/// shorter a word, the fewer such tokens it takes, and the more words it resembles.
double default_boost(size_t length) { return std::min(5.0, 1.0 + static_cast<double>(length)); }

/// Bytes that make no whole characters stay as they are.
std::string caseless(const std::string& text) {
  std::u32string characters = characters_of(text);
  if (characters.find(Utf8Reader::replacement) != std::u32string::npos) return text;
  std::ranges::transform(characters, characters.begin(), without_case);
  return utf8_of(characters);
}

void require_spellings(const SearchOptions& options, std::vector<std::string> texts) {
  const auto is_text = [](const Hotword& word) { return !word.text.empty(); };
  const auto first = std::ranges::find_if(options.hotwords, is_text);
  if (first == options.hotwords.end()) return;
  require<InputError>(options.vocabulary.has_value(),
                      "the hotword \"{}\" is text, so a vocabulary is needed", first->text);
  std::vector<std::string> tokens = options.vocabulary->tokens();
  tokens.resize(texts.size());
  const Speller exact(tokens, texts);
  std::ranges::transform(texts, texts.begin(), caseless);
  const Speller loose(tokens, texts);
  for (const Hotword& word : options.hotwords) {
    if (is_text(word) && !exact.can_spell(word.text)) loose.spell(caseless(word.text), word.text);
  }
}

}  // namespace

Hotwords::Hotwords(const SearchOptions& options, int64_t classes)
    : separator_(options.word_separator) {
  const auto is_label = [&](int64_t label) {
    return 0 <= label && label < classes && label != options.scores.blank;
  };
  require<InputError>(!separator_ || is_label(*separator_),
                      "the word separator is the blank, or no class");
  if (options.hotwords.empty()) return;
  if (options.vocabulary) {
    texts_ = options.vocabulary->texts();
    texts_.resize(classes);
    texts_[options.scores.blank].clear();
    if (!separator_) separator_ = options.vocabulary->word_separator();
    if (separator_ && !is_label(*separator_)) separator_.reset();
    if (separator_) texts_[*separator_] = std::string(" ");
    has_spaces_ = std::ranges::any_of(
        texts_, [](const std::string& text) { return text.find(' ') != std::string::npos; });
  }
  require_spellings(options, texts_);
  for (size_t i = 0; i < options.hotwords.size(); ++i) {
    const Hotword& word = options.hotwords[i];
    const bool is_text = !with_single_spaces(word.text).empty();
    require<InputError>(
        (is_text || (!word.labels.empty() && std::ranges::all_of(word.labels, is_label))) &&
            std::isfinite(word.boost.value_or(0)),
        "hotword {} needs a finite boost, and words or labels from 0 to {} that are not the blank",
        i, classes - 1);
    is_text ? add_text(word) : add_labels(word);
  }
  of_labels_.link();
  of_text_.link();
  bound_gains(classes);
}

// In both kinds the boundary in front earns nothing, since every word has one.
void Hotwords::add_labels(const Hotword& word) {
  Labels pattern = word.labels;
  size_t length = 0;
  for (const int64_t label : word.labels) length += texts_.empty() ? 1 : texts_[label].size();
  if (separator_) {
    pattern.insert(pattern.begin(), *separator_);
    pattern.push_back(*separator_);
  }
  of_labels_.add(pattern, separator_ ? 1 : 0, word.boost.value_or(default_boost(length)));
}

void Hotwords::add_text(const Hotword& word) {
  const std::string words = with_single_spaces(word.text);
  std::vector<int64_t> pattern = {boundary};
  for (const char32_t character : characters_of(words + " ")) {
    symbols_of(character, [&](int64_t symbol) {
      if (symbol != boundary || pattern.back() != boundary) pattern.push_back(symbol);
    });
  }
  of_text_.add(pattern, 1, word.boost.value_or(default_boost(words.size())));
}

template <class Emit>
void Hotwords::symbols_of(char32_t character, const Emit& emit) const {
  if (is_space(character)) return emit(boundary);
  const bool is_word = !has_spaces_ || stands_alone(character);
  if (is_word) emit(boundary);
  emit(without_case(character));
  if (is_word) emit(boundary);
}

// Each boundary that a label spells may end a hotword.
void Hotwords::bound_gains(int64_t classes) {
  gains_.assign(classes, of_labels_.largest_boost() + of_labels_.largest_credit() +
                             of_text_.largest_credit());
  for (int64_t label = 0; label < classes && !of_text_.empty(); ++label) {
    const std::string& text = texts_[label];
    const auto add_boost = [&](int64_t symbol) {
      if (symbol == boundary) gains_[label] += of_text_.largest_boost();
    };
    // The label may cut a character short, and its first bytes may end one.
    symbols_of(Utf8Reader::replacement, add_boost);
    for (const char32_t character : characters_of(text))
      symbols_of(character == Utf8Reader::replacement ? '?' : character, add_boost);
  }
  largest_gain_ = std::ranges::max(gains_);
}

HotwordState Hotwords::start() const {
  return {separator_ ? of_labels_.next(0, *separator_) : 0, of_text_.next(0, boundary), {}};
}

double Hotwords::advance_text(int32_t& state, char32_t character) const {
  double boost = 0;
  symbols_of(character, [&](int64_t symbol) {
    if (symbol == boundary && of_text_.last_symbol(state) == boundary) return;
    state = of_text_.next(state, symbol);
    boost += of_text_.boost(state);
  });
  return boost;
}

double Hotwords::advance(HotwordState& state, int64_t label) const {
  state.labels = of_labels_.next(state.labels, label);
  double boost = of_labels_.boost(state.labels);
  if (of_text_.empty()) return boost;
  state.reader.read(texts_[label],
                    [&](char32_t character) { boost += advance_text(state.text, character); });
  return boost;
}

double Hotwords::final_boost(HotwordState state) const {
  double boost = separator_ ? of_labels_.boost(of_labels_.next(state.labels, *separator_)) : 0;
  state.reader.finish([&](char32_t character) { boost += advance_text(state.text, character); });
  return boost + advance_text(state.text, ' ');
}

}  // namespace taut::ctc
