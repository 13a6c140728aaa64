#include "text/tokenizer_config.hpp"

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/paths.hpp"
#include "text/json.hpp"
#include "text/limits.hpp"

namespace taut::text {
namespace {

using enum Value::Kind;

Value read_if_present(const std::string& path) try {
  // This table repeats the added tokens of tokenizer.json, of which there may be thousands.
  const auto is_repeated = [](std::string_view table, std::string_view, const Value&) {
    return table == "added_tokens_decoder";
  };
  return exists(path) ? read_json_file(path, is_repeated) : Value::dict({});
} catch (Error& error) {
  add_context(error, fmt::format("cannot read \"{}\"", path));
  throw;
}

/// A token is given as its text, or as an object that has the text as its "content".
void add_special_tokens(const Value& file, Value::Entries& tokens) {
  for (const auto& [role, token] : file.entries()) {
    const Value text = token.is(dict) ? token["content"] : token;
    if (role.text().ends_with("_token") && text.is(string)) tokens.emplace_back(role, text);
  }
}

/// A model may list several ids that end its texts.
std::optional<int64_t> first_id(const Value& ids) {
  const Value id = ids.is(list) && !ids.items().empty() ? ids.items()[0] : ids;
  return id.is(integer) && id.whole() >= 0 ? std::optional(id.whole()) : std::nullopt;
}

std::string template_in(const std::string& path) {
  constexpr std::string_view byte_order_mark = "\uFEFF";
  // A file that is too large stays so, and the parser then says that.
  const std::string text = File::open(path).head(2 * max_template_bytes);
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

}  // namespace

TokenizerConfig::Template::Template(std::string_view source, const std::string& path) {
  try {
    block = jinja::parse(source);
  } catch (Error& error) {
    add_context(error, fmt::format("cannot read the chat template in \"{}\"", path));
    fault = error.what();
    is_unsupported = dynamic_cast<UnsupportedError*>(&error) != nullptr;
  }
}

TokenizerConfig::TokenizerConfig(const std::string& tokenizer_path)
    : tokenizer_path_(tokenizer_path) {
  const std::string config_path = beside(tokenizer_path, "tokenizer_config.json");
  const Value config = read_if_present(config_path);
  read_templates(config, config_path);

  // Of two entries for one role, the later counts.
  Value::Entries tokens;
  add_special_tokens(read_if_present(beside(tokenizer_path, "special_tokens_map.json")), tokens);
  add_special_tokens(config, tokens);
  special_tokens_ = Value::dict(std::move(tokens));

  const Value model = read_if_present(beside(tokenizer_path, "config.json"));
  end_id_ = first_id(model["eos_token_id"]);
  padding_id_ = first_id(model["pad_token_id"]);
}

void TokenizerConfig::read_templates(const Value& config, const std::string& config_path) {
  const std::string usual = beside(config_path, "chat_template.jinja");
  const std::string for_tools = beside(config_path, "additional_chat_templates/tool_use.jinja");
  if (exists(usual)) {
    usual_.emplace(template_in(usual), usual);
    if (exists(for_tools)) for_tools_.emplace(template_in(for_tools), for_tools);
    return;
  }
  const Value stored = config["chat_template"];
  if (stored.is(string)) usual_.emplace(stored.text(), config_path);
  if (!stored.is(list)) return;
  for (const Value& named : stored.items()) {
    const Value name = named["name"], source = named["template"];
    require(name.is(string) && source.is(string),
            "each chat template in \"{}\" must have a \"name\" and a \"template\"", config_path);
    if (name.text() == "default") usual_.emplace(source.text(), config_path);
    if (name.text() == "tool_use") for_tools_.emplace(source.text(), config_path);
  }
}

const jinja::Node& TokenizerConfig::chat_template(bool has_tools) const {
  require(usual_.has_value(),
          "\"{}\" has no chat template\n"
          "  hint: base models seldom have one; put one beside that file as chat_template.jinja.",
          tokenizer_path_);
  const Template& chosen = has_tools && for_tools_ ? *for_tools_ : *usual_;
  if (chosen.is_unsupported) throw UnsupportedError(chosen.fault);
  if (!chosen.fault.empty()) throw ModelError(chosen.fault);
  return chosen.block;
}

}  // namespace taut::text
