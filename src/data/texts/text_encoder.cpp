#include "data/texts/text_encoder.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "data/rows/spelling.hpp"
#include "data/texts/messages.hpp"

namespace taut {
namespace {

using enum Cell::Kind;

int64_t common_start(const std::vector<int64_t>& a, const std::vector<int64_t>& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

const std::string& text_in(const Cell& cell) {
  require<InputError>(cell.kind == text, "\"{}\" must be a text, but is {}", cell.name,
                      excerpt(cell.value));
  return cell.value;
}

}  // namespace

TextEncoder::TextEncoder(Tokenizer tokenizer, std::string text_column,
                         std::optional<int64_t> max_length)
    : tokenizer_(std::move(tokenizer)),
      text_column_(std::move(text_column)),
      max_length_(max_length) {
  const std::vector<int64_t> special = tokenizer_.encode("");
  closing_ = std::ssize(special) - common_start(special, tokenizer_.encode("a"));
  require<InputError>(!max_length || *max_length > std::ssize(special),
                      "a length of {} leaves no room beside the {} special token(s)",
                      max_length.value_or(0), special.size());
}

EncodedText TextEncoder::encode(const Row& row) const { return cut({ids_of_text(row)}, closing_); }

EncodedText TextEncoder::encode_to_learn(const Row& row) const {
  if (const Cell* messages = row.find("messages"))
    return cut(encode_chat(messages_in(*messages)), 0);
  if (row.find("completion") || (row.find("prompt") && !row.find(text_column_)))
    return encode_completion(row.at("prompt"), row.at("completion"));
  return ended(ids_of_text(row), 0);
}

std::vector<int64_t> TextEncoder::ids_of_text(const Row& row) const {
  const Cell& cell = row.at(text_column_, "--text-column, or text_column=, names another column.");
  std::vector<int64_t> ids = tokenizer_.encode(text_in(cell));
  require<InputError>(!without_margins(cell.value).empty() && !ids.empty(), "\"{}\" is empty",
                      cell.name);
  return ids;
}

EncodedText TextEncoder::encode_chat(const std::string& messages) const {
  require<InputError>(tokenizer_.has_chat_template(),
                      "it is a chat, but the model has no chat template\n  hint: put one in the "
                      "model's folder as chat_template.jinja, or give prompts and completions.");
  RenderedChat chat = tokenizer_.render_chat(Messages::from_json(messages));
  require<InputError>(std::ranges::count(chat.learnt, true) > 0,
                      "the chat has nothing to learn, since no message has the \"role\" "
                      "\"assistant\" and a \"content\"");
  return {std::move(chat.ids), std::move(chat.learnt)};
}

EncodedText TextEncoder::encode_completion(const Cell& prompt, const Cell& completion) const {
  if (prompt.kind == list) {
    const std::string start = messages_in(prompt), rest = messages_in(completion);
    EncodedText chat = encode_chat(start.substr(0, start.size() - 1) + ',' + rest.substr(1));
    std::fill_n(chat.learnt.begin(),
                common_start(chat.ids, tokenizer_.chat(Messages::from_json(start))), false);
    return cut(std::move(chat), 0);
  }
  require<InputError>(!text_in(completion).empty(), "\"{}\" is empty", completion.name);
  // The two are tokenized as one, as they are in use. A token that spans the seam is learnt.
  std::vector<int64_t> ids = tokenizer_.encode(text_in(prompt) + completion.value);
  const int64_t first_learnt = common_start(ids, tokenizer_.encode(prompt.value));
  return ended(std::move(ids), first_learnt);
}

EncodedText TextEncoder::ended(std::vector<int64_t> ids, size_t first_learnt) const {
  const std::optional<int64_t> end = tokenizer_.end_id();
  if (closing_ == 0 && end && (ids.empty() || ids.back() != *end)) ids.push_back(*end);
  std::vector<bool> learnt(first_learnt, false);
  learnt.resize(ids.size(), true);
  EncodedText result = cut({std::move(ids), std::move(learnt)}, closing_);
  // A text that was cut has not ended, so the model must not learn to stop there.
  if (result.is_cut) std::fill_n(result.learnt.rbegin(), closing_, false);
  return result;
}

EncodedText TextEncoder::cut(EncodedText text, int64_t closing) const {
  if (!max_length_ || std::ssize(text.ids) <= *max_length_) return text;
  const auto shorten = [&](auto& values) {
    values.erase(values.begin() + (*max_length_ - closing), values.end() - closing);
  };
  shorten(text.ids);
  if (!text.learnt.empty()) shorten(text.learnt);
  text.is_cut = true;
  return text;
}

}  // namespace taut
