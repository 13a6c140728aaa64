#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace taut {

/// One turn of a chat. The usual roles are "system", "user" and "assistant".
struct Message {
  std::string role;
  std::string content;
};

/// The turns of a chat, in order.
class Messages {
 public:
  Messages(std::initializer_list<Message> turns) : turns_(turns) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  Messages(std::vector<Message> turns) : turns_(std::move(turns)) {}

  /// Takes a JSON list of objects, which may have further keys such as "tool_calls".
  static Messages from_json(std::string json) {
    Messages messages;
    messages.json_ = std::move(json);
    return messages;
  }

 private:
  friend class Tokenizer;
  Messages() = default;

  std::vector<Message> turns_;
  std::optional<std::string> json_;
};

struct ChatOptions {
  /// Whether to end with the opening of an assistant's turn, so that the model answers.
  bool generation_prompt = false;
  /// A JSON object of further variables for the template, such as "tools" or "enable_thinking".
  std::string variables = "{}";
};

/// A chat as the model sees it in training.
struct RenderedChat {
  std::string text;
  std::vector<int64_t> ids;
  /// Whether each token belongs to one of the assistant's turns.
  std::vector<bool> learnt;
};

/// Two texts as one input.
struct EncodedPair {
  std::vector<int64_t> ids;
  /// The segment of each token, which a model of BERT's kind takes as `token_type_ids`.
  std::vector<int64_t> type_ids;
};

/// Turns UTF-8 text into a model's token ids and back. It never changes, copies are cheap, and any
/// number of threads may use it at once.
class Tokenizer {
 public:
  /// Opens a model's folder or a tokenizer.json. The special tokens and the chat template come from
  /// the files beside that one.
  explicit Tokenizer(const std::string& path);

  /// Returns the ids, neither padded nor cut. `special_tokens` adds those with which the model's
  /// inputs begin and end.
  std::vector<int64_t> encode(std::string_view text, bool special_tokens = true) const;
  EncodedPair encode_pair(std::string_view first, std::string_view second,
                          bool special_tokens = true) const;

  /// Returns the text, with U+FFFD for any incomplete character. An id that has no token gives no
  /// text, since many models have more rows than their tokenizers have tokens.
  std::string decode(std::span<const int64_t> ids, bool special_tokens = false) const;

  /// Returns the ids of the messages as the chat template writes them.
  std::vector<int64_t> chat(const Messages& messages, const ChatOptions& options = {}) const;
  /// Also returns the text, and which tokens are the assistant's.
  RenderedChat render_chat(const Messages& messages, const ChatOptions& options = {}) const;
  bool has_chat_template() const;

  /// Returns one more than the highest id, counting the added tokens.
  int64_t vocabulary_size() const;
  /// Returns the id of a token as the vocabulary spells it, such as "<|im_end|>".
  std::optional<int64_t> id_of(std::string_view token) const;
  /// Return the ids of the tokens that end a text and that pad one, if the files name them.
  std::optional<int64_t> end_id() const;
  std::optional<int64_t> padding_id() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace taut
