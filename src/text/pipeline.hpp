#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.hpp"
#include "text/decoder.hpp"
#include "text/normalizer.hpp"
#include "text/post_processor.hpp"
#include "text/pre_tokenizer.hpp"
#include "text/tokenizer_file.hpp"
#include "text/word_model.hpp"

namespace taut::text {

/// All the steps of a tokenizer.json:
///
///   added tokens -> normaliser -> normalised added tokens -> pre-tokenizer -> model
///
/// The file's "padding" and "truncation" are left to whoever makes the batches.
class Pipeline {
 public:
  explicit Pipeline(TokenizerFile file);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Returns the tokens without the post-processor's.
  std::vector<Token> tokenize(std::string_view text) const;
  const PostProcessor& post_processor() const { return post_processor_; }
  std::string decode(std::span<const int64_t> ids, bool special_tokens) const;

  int64_t vocabulary_size() const;
  std::optional<int64_t> id_of(std::string_view token) const;
  /// Returns the id with which the file would pad.
  std::optional<int64_t> padding_id() const { return padding_id_; }

 private:
  Pipeline(TokenizerFile& file, const Setting& root);
  void add_tokens(std::vector<AddedToken> tokens);

  Vocabulary vocabulary_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  WordModel model_;
  PostProcessor post_processor_;
  Decoder decoder_;
  std::optional<int64_t> padding_id_;

  /// The added tokens stay out of the model's vocabulary, where it would find them within words.
  Vocabulary added_;
  /// They are looked for, and decoded, as the normaliser spells them if it applies to them.
  Vocabulary added_spellings_;
  std::vector<bool> is_special_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
};

}  // namespace taut::text
