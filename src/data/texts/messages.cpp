#include "data/texts/messages.hpp"

#include <nlohmann/json.hpp>

#include "base/errors.hpp"
#include "data/rows/spelling.hpp"

namespace taut {

std::string messages_in(const Cell& cell) {
  require<InputError>(cell.kind == Cell::Kind::list && cell.value != "[]",
                      "\"{}\" must be a JSON list of messages", cell.name);
  // The reader has checked this JSON against its limits.
  auto messages = nlohmann::ordered_json::parse(cell.value);
  for (size_t i = 0; i < messages.size(); ++i) {
    auto& message = messages[i];
    const auto has = [&](const char* key) {
      return message.contains(key) && !message[key].is_null();
    };
    // Many templates would write nothing, or "None", in the place of what is missing.
    require<InputError>(
        has("role") && message["role"].is_string() && (has("content") || has("tool_calls")),
        R"(message {} of "{}" must have a "role" and a "content")", i + 1, cell.name);
    // The turn of an "Assistant" would not be learnt.
    const std::string role = lower_case(without_margins(message["role"].get<std::string>()));
    if (role == "system" || role == "user" || role == "assistant" || role == "tool")
      message["role"] = role;
  }
  return messages.dump();
}

}  // namespace taut
