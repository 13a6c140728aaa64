#include "text/pre_tokenizer.hpp"

#include "base/errors.hpp"
#include "text/byte_spellings.hpp"
#include "text/metaspace.hpp"
#include "text/pattern.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

using Step = PreTokenizer::Step;

/// GPT-2's words, which a byte-level tokenizer uses unless it brings a pattern of its own.
constexpr std::string_view byte_level_words =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";
/// Runs of the characters of words, among which are the two joiners, and runs of symbols.
constexpr std::string_view words_and_symbols = R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)";

/// What becomes of the matches of a pattern.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Setting& setting) {
  const std::string name = setting.text("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  setting.refuse();
}

/// Whether two neighbouring stretches of text belong to one word.
bool joins(Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case Behavior::merged_with_previous: return !left_matches && right_matches;
    case Behavior::merged_with_next: return left_matches && !right_matches;
    case Behavior::contiguous: return left_matches == right_matches;
    default: return false;
  }
}

Step split_at(const Pattern& pattern, Behavior behavior, bool is_inverted = false) {
  return [=](Piece text, const PieceVisitor& visit) {
    size_t word_begin = 0, word_end = 0;
    bool last_matches = false;
    const auto finish_word = [&] {
      if (behavior != Behavior::removed || !last_matches) visit(text.slice(word_begin, word_end));
      word_begin = word_end;
    };
    const auto add_stretch = [&](size_t end, bool matches) {
      if (!joins(behavior, last_matches, matches)) finish_word();
      word_end = end;
      last_matches = matches;
    };
    pattern(text.bytes, [&](size_t begin, size_t end) {
      if (begin > word_end) add_stretch(begin, is_inverted);
      add_stretch(end, !is_inverted);
    });
    if (word_end < text.size()) add_stretch(text.size(), is_inverted);
    finish_word();
  };
}

void prefix_space(Piece text, const PieceVisitor& visit) {
  PieceBuffer spaced;
  if (!text.bytes.starts_with(' ')) spaced.append(" ", text.origins[0]);
  spaced.append(text);
  visit(spaced.piece());
}

void spell_bytes(Piece text, const PieceVisitor& visit) {
  PieceBuffer spelt;
  append_byte_level(text, spelt);
  visit(spelt.piece());
}

Step replace_spaces(const Metaspace& metaspace) {
  return [=](Piece text, const PieceVisitor& visit) {
    using enum Metaspace::Prepend;
    const std::string& mark = metaspace.replacement;
    const bool prepends =
        metaspace.prepend == always || (metaspace.prepend == first && text.origins[0] == 0);
    PieceBuffer out;
    if (prepends && !text.bytes.starts_with(' ') && !text.bytes.starts_with(mark))
      out.append(mark, text.origins[0]);
    size_t copied = 0;
    for (size_t at = 0; (at = text.bytes.find(' ', copied)) != text.bytes.npos; copied = at + 1) {
      out.append(text.slice(copied, at));
      out.append(mark, text.origins[at]);
    }
    out.append(text.slice(copied, text.size()));
    visit(out.piece());
  };
}

}  // namespace

PreTokenizer::PreTokenizer(const Setting& setting) {
  int rewriting_steps = 0;
  for (const Setting& step : setting.steps("pretokenizers")) {
    add_steps(step);
    rewriting_steps += step["type"].text() == "ByteLevel" || step["type"].text() == "Metaspace";
  }
  // Each of them multiplies the length of the text.
  require<UnsupportedError>(rewriting_steps <= 2,
                            "pre_tokenizer has more than two steps of ByteLevel or Metaspace");
}

void PreTokenizer::add_steps(const Setting& step) {
  using enum Behavior;
  const std::string type = step["type"].text();
  const auto add_split = [&](const Pattern& pattern, Behavior behavior, bool is_inverted = false) {
    steps_.push_back(split_at(pattern, behavior, is_inverted));
  };
  if (type == "Split") {
    add_split(read_pattern(step["pattern"]), read_behavior(step["behavior"]),
              step["invert"].flag(false));
  } else if (type == "ByteLevel") {
    if (step["add_prefix_space"].flag(true)) steps_.emplace_back(prefix_space);
    if (step["use_regex"].flag(true)) add_split(regex_pattern(byte_level_words), isolated);
    steps_.emplace_back(spell_bytes);
  } else if (type == "Metaspace") {
    const Metaspace metaspace(step);
    steps_.push_back(replace_spaces(metaspace));
    if (metaspace.splits) add_split(literal_pattern(metaspace.replacement), merged_with_next);
  } else if (type == "BertPreTokenizer") {
    add_split(character_pattern(is_space), removed);
    add_split(character_pattern(is_punctuation), isolated);
  } else if (type == "Whitespace") {
    add_split(regex_pattern(words_and_symbols), removed, true);
  } else if (type == "WhitespaceSplit") {
    add_split(character_pattern(is_space), removed);
  } else if (type == "CharDelimiterSplit") {
    add_split(literal_pattern(step["delimiter"].character()), removed);
  } else if (type == "Punctuation") {
    add_split(character_pattern(is_punctuation), read_behavior(step["behavior"]));
  } else if (type == "Digits") {
    add_split(character_pattern(is_number),
              step["individual_digits"].flag(false) ? isolated : contiguous);
  } else {
    step["type"].refuse();
  }
}

void PreTokenizer::split_from(size_t step, Piece text, const PieceVisitor& visit) const {
  if (text.size() == 0) return;
  if (step == steps_.size()) return visit(text);
  const auto next = [&](Piece part) { split_from(step + 1, part, visit); };
  // A reference fits within the std::function, which spares an allocation for each word.
  steps_[step](text, std::cref(next));
}

}  // namespace taut::text
