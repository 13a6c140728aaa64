#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "text/jinja/syntax.hpp"

namespace taut::text {

/// What the files beside a tokenizer.json add to it: the roles of its special tokens, and its chat
/// template. Each of those files may be missing.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::string& tokenizer_path);

  /// Returns the text of each special token under its role, such as "eos_token".
  const Value& special_tokens() const { return special_tokens_; }
  /// These come from the model's config.json, since older folders name no special tokens.
  std::optional<int64_t> end_id() const { return end_id_; }
  std::optional<int64_t> padding_id() const { return padding_id_; }

  bool has_chat_template() const { return usual_.has_value(); }
  /// Throws if there is none or it is faulty, which does not matter to those who only encode.
  const jinja::Node& chat_template(bool has_tools) const;

 private:
  struct Template {
    Template(std::string_view source, const std::string& path);

    jinja::Node block;
    /// The message of the error that parsing gave, or "". The error itself is not kept, since
    /// threads would share it and each might add to it.
    std::string fault;
    bool is_unsupported = false;
  };

  void read_templates(const Value& config, const std::string& config_path);

  std::string tokenizer_path_;
  Value special_tokens_;
  std::optional<int64_t> end_id_;
  std::optional<int64_t> padding_id_;
  std::optional<Template> usual_;
  std::optional<Template> for_tools_;
};

}  // namespace taut::text
