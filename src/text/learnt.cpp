#include "text/learnt.hpp"

#include <algorithm>
#include <optional>

#include "base/errors.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

using jinja::Span;

/// This stands in for a message's content. Its ends are characters for private use, which differ in
/// their first and last bytes from nearly any text.
constexpr std::string_view marker = "\U0010FFFD0\U0010FFFD";
constexpr std::string_view tag_hint =
    "hint: put {% generation %} and {% endgeneration %} around the assistant's text, outside any "
    "macro or \"set\".";

size_t common_prefix(std::string_view a, std::string_view b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

size_t common_suffix(std::string_view a, std::string_view b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

/// Finds the assistant's turns in the text of a template that does not mark them.
class TurnFinder {
 public:
  TurnFinder(const Chat& chat, std::string_view whole, bool generation_prompt,
             const std::vector<Token>& tokens)
      : chat_(chat), whole_(whole), generation_prompt_(generation_prompt), tokens_(tokens) {}

  std::vector<Span> find_all() const {
    std::vector<Span> turns;
    for (size_t i = 0; i < chat_.messages().size(); ++i)
      if (chat_.messages()[i]["role"].text() == "assistant")
        turns.push_back(find(i, turns.empty() ? 0 : turns.back().end));
    return turns;
  }

 private:
  /// Returns "" if the template rejects the messages, as many do with a part of a chat.
  std::string text_of(std::span<const Value> messages, bool generation_prompt) const try {
    return chat_.render(messages, generation_prompt).text;
  } catch (const InputError&) {
    return "";
  }

  Span find(size_t index, size_t earliest) const {
    const std::span<const Value> messages = chat_.messages();
    const std::string before = text_of(messages.first(index), true);
    const std::string through = text_of(messages.first(index + 1), false);
    const bool knows_begin = !before.empty() && whole_.starts_with(before);
    if (knows_begin && through.size() > before.size() && whole_.starts_with(through))
      return {before.size(), through.size()};

    // Some templates write a turn in another way once it is no longer the last: they drop its
    // reasoning, move the system message, or end the chat with a token of its own.
    if (std::optional<Span> turn = find_by_content(index)) {
      if (knows_begin) turn->begin = std::min(turn->begin, before.size());
      return *turn;
    }
    // The template shows no content, as for a call of a tool. The turn then begins where it parts
    // from a plain answer in its place.
    Value::Items answered(messages.begin(), messages.begin() + index);
    answered.push_back(Value::dict({{Value::string("role"), messages[index]["role"]},
                                    {Value::string("content"), Value::string(marker)}}));
    const size_t shared = common_prefix(text_of(answered, false), through);
    const std::string_view added = std::string_view(through).substr(shared);
    const size_t begin = shared == 0 ? whole_.npos : find_text(whole_, added, earliest);
    require<UnsupportedError>(
        begin != whole_.npos,
        "cannot tell which part of the chat's text messages[{}] has become\n  {}", index, tag_hint);
    return {begin, begin + added.size()};
  }

  /// Returns the place of the message's content, with what the template closes a turn with.
  std::optional<Span> find_by_content(size_t index) const {
    Value::Items messages = chat_.messages();
    Value::Entries entries = messages[index].entries();
    set_entry(entries, Value::string("content"), Value::string(marker));
    messages[index] = Value::dict(std::move(entries));

    const std::string marked = text_of(messages, generation_prompt_);
    const std::string ended = text_of(std::span(messages).first(index + 1), false);
    if (marked.find(marker) == marked.npos || ended.find(marker) == ended.npos) return std::nullopt;
    const std::string_view closing =
        std::string_view(ended).substr(ended.rfind(marker) + marker.size());

    const size_t begin = common_prefix(marked, whole_);
    const size_t tail = common_suffix(whole_.substr(begin), marked);
    // The content may have changed how the closing begins, as it does before a call of a tool.
    const size_t closing_begin = marked.rfind(marker) + marker.size();
    const size_t after_turn =
        marked.size() - closing_begin -
        common_prefix(closing, std::string_view(marked).substr(closing_begin));
    size_t end = whole_.size() - std::min(tail, after_turn);
    // What follows the turn may by chance begin like the end of a chat, but not for a whole token.
    const auto cut = std::ranges::upper_bound(tokens_, end, {}, &Token::end);
    if (cut != tokens_.end()) end = std::min<size_t>(end, cut->begin);
    return Span{begin, std::max(begin, end)};
  }

  const Chat& chat_;
  std::string_view whole_;
  bool generation_prompt_;
  const std::vector<Token>& tokens_;
};

}  // namespace

std::vector<bool> learnt_tokens(const Chat& chat, const jinja::Rendering& whole,
                                bool generation_prompt, const std::vector<Token>& tokens) {
  require<UnsupportedError>(!whole.has_captured_generation,
                            "cannot tell where the text of a generation tag ends up\n  {}",
                            tag_hint);
  const std::vector<Span> turns =
      chat.has_generation_tag()
          ? whole.generated
          : TurnFinder(chat, whole.text, generation_prompt, tokens).find_all();
  std::vector<bool> learnt;
  auto turn = turns.begin();
  for (const Token& token : tokens) {
    while (turn != turns.end() && turn->end <= token.begin) ++turn;
    learnt.push_back(turn != turns.end() && turn->begin < token.end);
  }
  return learnt;
}

}  // namespace taut::text
