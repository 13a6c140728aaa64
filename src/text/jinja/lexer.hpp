#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace taut::text::jinja {

struct Lexeme {
  enum class Kind {
    /// Text outside the tags, from which white space has been trimmed as the tags ask.
    text,
    open_output,
    open_statement,
    /// The end of either kind of tag.
    close,
    name,
    /// Its text has no quotes and no escapes.
    string,
    number,
    symbol,
    end_of_template,
  };
  Kind kind;
  std::string text;
  int line;
};

/// Cuts a template into lexemes, with Jinja's settings trim_blocks and lstrip_blocks.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace taut::text::jinja
