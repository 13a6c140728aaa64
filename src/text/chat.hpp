#pragma once

#include <span>

#include "text/jinja/interpreter.hpp"

namespace taut::text {

/// A conversation, with the template that writes it and that template's other variables.
class Chat {
 public:
  /// Checks the messages, and prepares them as transformers does.
  Chat(const jinja::Node& chat_template, const Value& messages, Value::Entries variables);

  const Value::Items& messages() const { return messages_; }
  /// Whether the template marks the assistant's text itself.
  bool has_generation_tag() const { return contains(template_, jinja::Node::Kind::generation); }

  jinja::Rendering render(bool generation_prompt) const {
    return render(messages_, generation_prompt);
  }
  /// Renders other messages in the place of the chat's own.
  jinja::Rendering render(std::span<const Value> messages, bool generation_prompt) const;

 private:
  const jinja::Node& template_;
  Value::Items messages_;
  Value::Entries variables_;
};

}  // namespace taut::text
