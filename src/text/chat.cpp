#include "text/chat.hpp"

#include "base/errors.hpp"

namespace taut::text {
namespace {

using enum Value::Kind;

/// Templates cope with a missing key, but would print a null one. They also differ in the key under
/// which they look for a model's reasoning.
Value prepared(const Value& message) {
  Value::Entries entries;
  for (const std::string_view key : {"reasoning_content", "thinking", "reasoning"}) {
    if (message[key].is_null() || !entries.empty()) continue;
    entries = {{Value::string("thinking"), message[key]},
               {Value::string("reasoning_content"), message[key]}};
  }
  // A later entry replaces an earlier one, so the message's own keys win.
  for (const auto& entry : message.entries()) {
    if (entry.second.is(none)) continue;
    if (entry.first.text() == "thinking" || entry.first.text() == "reasoning_content") {
      set_entry(entries, entry.first, entry.second);
    } else {
      entries.push_back(entry);
    }
  }
  return Value::dict(std::move(entries));
}

}  // namespace

Chat::Chat(const jinja::Node& chat_template, const Value& messages, Value::Entries variables)
    : template_(chat_template), variables_(std::move(variables)) {
  require<InputError>(messages.is(list) && !messages.items().empty(),
                      "messages must be a list of at least one message");
  for (const Value& message : messages.items()) {
    require<InputError>(message["role"].is(string),
                        "messages[{}] must be an object with a string as its \"role\"",
                        messages_.size());
    messages_.push_back(prepared(message));
  }
}

jinja::Rendering Chat::render(std::span<const Value> messages, bool generation_prompt) const try {
  Value::Entries all = {{Value::string("tools"), Value::none()},
                        {Value::string("documents"), Value::none()}};
  all.insert(all.end(), variables_.begin(), variables_.end());
  all.emplace_back(Value::string("messages"), Value::list({messages.begin(), messages.end()}));
  all.emplace_back(Value::string("add_generation_prompt"), Value::boolean(generation_prompt));
  return jinja::render(template_, all);
} catch (Error& error) {
  add_context(error, "the chat template cannot write these messages");
  throw;
}

}  // namespace taut::text
