#include "taut/tokenizer.hpp"

#include "base/errors.hpp"
#include "base/paths.hpp"
#include "text/json.hpp"
#include "text/learnt.hpp"
#include "text/pipeline.hpp"
#include "text/tokenizer_config.hpp"
#include "text/unicode.hpp"

namespace taut {
namespace {

using text::Value;

std::string tokenizer_file_of(const std::string& path) {
  if (!is_folder(path)) return path;
  std::string file = path + (path.ends_with('/') ? "" : "/") + "tokenizer.json";
  require(
      exists(file),
      "\"{}\" has no tokenizer.json\n"
      "  hint: transformers writes one with AutoTokenizer.from_pretrained(...).save_pretrained.",
      path);
  return file;
}

text::Pipeline read_pipeline(const std::string& path) try {
  return text::Pipeline(text::TokenizerFile::read(path));
} catch (Error& error) {
  add_context(error, fmt::format("cannot read the tokenizer \"{}\"", path));
  throw;
}

Value value_of(const std::vector<Message>& turns) {
  Value::Items messages;
  for (const auto& [role, content] : turns) {
    text::require_utf8(role, fmt::format("the role of messages[{}]", messages.size()));
    text::require_utf8(content, fmt::format("the content of messages[{}]", messages.size()));
    messages.push_back(Value::dict({{Value::string("role"), Value::string(role)},
                                    {Value::string("content"), Value::string(content)}}));
  }
  return Value::list(std::move(messages));
}

void trim_offsets(std::string_view text, std::vector<text::Token>& tokens) {
  for (text::Token& token : tokens) {
    while (token.begin < token.end && text[token.begin] == ' ') ++token.begin;
    while (token.begin < token.end && text[token.end - 1] == ' ') --token.end;
  }
}

}  // namespace

struct Tokenizer::Impl {
  explicit Impl(const std::string& file) : pipeline(read_pipeline(file)), config(file) {}

  text::Chat chat_of(const Messages& messages, const ChatOptions& options) const {
    const Value given = text::parse_json(options.variables, "variables");
    require<InputError>(given.is(Value::Kind::dict), "variables must be a JSON object");
    require<InputError>(given["add_generation_prompt"].is_null(),
                        "add_generation_prompt cannot be given as a variable\n"
                        "  hint: the option is called generation_prompt.");
    Value::Entries variables = config.special_tokens().entries();
    variables.insert(variables.end(), given.entries().begin(), given.entries().end());
    return {
        config.chat_template(!given["tools"].is_null()),
        messages.json_ ? text::parse_json(*messages.json_, "messages") : value_of(messages.turns_),
        std::move(variables)};
  }

  std::optional<int64_t> id_for(std::string_view role, std::optional<int64_t> fallback) const {
    const Value token = config.special_tokens()[role];
    const std::optional<int64_t> id = token.is_null() ? std::nullopt : pipeline.id_of(token.text());
    return id ? id : fallback;
  }

  text::Pipeline pipeline;
  text::TokenizerConfig config;
};

Tokenizer::Tokenizer(const std::string& path)
    : impl_(std::make_shared<Impl>(tokenizer_file_of(path))) {}

std::vector<int64_t> Tokenizer::encode(std::string_view text, bool special_tokens) const {
  const text::Pipeline& pipeline = impl_->pipeline;
  return pipeline.post_processor().join(pipeline.tokenize(text), nullptr, special_tokens).ids;
}

EncodedPair Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                   bool special_tokens) const {
  const text::Pipeline& pipeline = impl_->pipeline;
  const std::vector<text::Token> later = pipeline.tokenize(second);
  return pipeline.post_processor().join(pipeline.tokenize(first), &later, special_tokens);
}

std::string Tokenizer::decode(std::span<const int64_t> ids, bool special_tokens) const {
  return impl_->pipeline.decode(ids, special_tokens);
}

std::vector<int64_t> Tokenizer::chat(const Messages& messages, const ChatOptions& options) const {
  // The template writes the special tokens itself.
  return encode(impl_->chat_of(messages, options).render(options.generation_prompt).text, false);
}

RenderedChat Tokenizer::render_chat(const Messages& messages, const ChatOptions& options) const {
  const text::Chat chat = impl_->chat_of(messages, options);
  text::jinja::Rendering whole = chat.render(options.generation_prompt);
  std::vector<text::Token> tokens = impl_->pipeline.tokenize(whole.text);
  // transformers compares the tags with the trimmed places of the tokens.
  if (chat.has_generation_tag() && impl_->pipeline.post_processor().trims_offsets())
    trim_offsets(whole.text, tokens);

  RenderedChat rendered;
  rendered.learnt = text::learnt_tokens(chat, whole, options.generation_prompt, tokens);
  for (const text::Token& token : tokens) rendered.ids.push_back(token.id);
  rendered.text = std::move(whole.text);
  return rendered;
}

bool Tokenizer::has_chat_template() const { return impl_->config.has_chat_template(); }

int64_t Tokenizer::vocabulary_size() const { return impl_->pipeline.vocabulary_size(); }

std::optional<int64_t> Tokenizer::id_of(std::string_view token) const {
  return impl_->pipeline.id_of(token);
}

std::optional<int64_t> Tokenizer::end_id() const {
  return impl_->id_for("eos_token", impl_->config.end_id());
}

std::optional<int64_t> Tokenizer::padding_id() const {
  const std::optional<int64_t> stored = impl_->pipeline.padding_id();
  return impl_->id_for("pad_token", stored ? stored : impl_->config.padding_id());
}

}  // namespace taut
