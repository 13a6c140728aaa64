// Reads the bytes as a chat template, renders a chat with it, and finds the assistant's turns.

#include "base/errors.hpp"
#include "fuzz/fuzzer.hpp"
#include "text/json.hpp"
#include "text/learnt.hpp"
#include "text/unicode.hpp"

namespace taut {
namespace {

constexpr std::string_view messages = R"([
  {"role": "system", "content": " Be brief. "},
  {"role": "user", "content": "Caf\u00e9?\n"},
  {"role": "assistant", "content": "<think>No</think>Yes", "tool_calls": [{"n": 1.5}]},
  {"role": "user", "content": "Why?"}])";

// The tests' templates, which are the seeds, use these names.
constexpr std::string_view variables = R"({
  "bos_token": "<s>", "eos_token": "</s>", "words": ["b", "A", "c", "a"], "numbers": [3, 1, 2],
  "text": " Gr\u00fc\u00dfe, two\nlines ", "table": {"b": 1, "a": [null, true, 2.5]}})";

void use_template(std::string_view source) {
  const text::jinja::Node block = text::jinja::parse(source);
  const text::Chat chat(block, text::parse_json(messages, "messages"),
                        text::parse_json(variables, "variables").entries());
  const text::jinja::Rendering whole = chat.render(true);
  ensure(text::valid_utf8_prefix(whole.text) == whole.text.size(), "a chat's text is not UTF-8");
  std::vector<text::Token> tokens;
  for (uint32_t at = 0; at + 4 <= whole.text.size(); at += 4) tokens.push_back({0, at, at + 4});
  text::learnt_tokens(chat, whole, true, tokens);
}

}  // namespace

void fuzz(std::string_view bytes) {
  is_accepted([&] { use_template(bytes); });
}

}  // namespace taut
