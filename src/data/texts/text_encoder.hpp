#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/rows/row.hpp"
#include "taut/tokenizer.hpp"

namespace taut {

struct EncodedText {
  std::vector<int64_t> ids;
  /// For next-token prediction, this says which of the ids are learnt.
  std::vector<bool> learnt;
  bool is_cut = false;
};

/// Turns rows into token ids, and cuts those that are too long.
class TextEncoder {
 public:
  TextEncoder(Tokenizer tokenizer, std::string text_column, std::optional<int64_t> max_length);

  /// Encodes the row's text as a classifier takes it.
  EncodedText encode(const Row& row) const;
  /// Encodes a chat, a prompt with its completion, or a text, for next-token prediction.
  EncodedText encode_to_learn(const Row& row) const;

 private:
  std::vector<int64_t> ids_of_text(const Row& row) const;
  EncodedText encode_chat(const std::string& messages) const;
  EncodedText encode_completion(const Cell& prompt, const Cell& completion) const;
  /// A model learns to stop only from texts that end in the token which says so.
  EncodedText ended(std::vector<int64_t> ids, size_t first_learnt) const;
  /// Takes out what is too much, from before the last `closing` tokens.
  EncodedText cut(EncodedText text, int64_t closing) const;

  Tokenizer tokenizer_;
  std::string text_column_;
  std::optional<int64_t> max_length_;
  /// The number of special tokens that the tokenizer puts behind each text, such as [SEP].
  int64_t closing_ = 0;
};

}  // namespace taut
