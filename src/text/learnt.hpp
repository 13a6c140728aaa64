#pragma once

#include <vector>

#include "text/chat.hpp"
#include "text/piece.hpp"

namespace taut::text {

/// Returns for each token whether it belongs to one of the assistant's turns. `whole` is the chat
/// as it renders with or without `generation_prompt`, and `tokens` are those of its text.
///
/// If the template has generation tags, they say where the turns are. Otherwise a turn is what its
/// message adds to the chat before it with a generation prompt.
std::vector<bool> learnt_tokens(const Chat& chat, const jinja::Rendering& whole,
                                bool generation_prompt, const std::vector<Token>& tokens);

}  // namespace taut::text
