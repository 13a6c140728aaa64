#pragma once

// A vocabulary holds text, so it has two ways to spell a byte.

#include <optional>
#include <string>
#include <string_view>

#include "text/piece.hpp"

namespace taut::text {

/// Appends one visible character for each byte, as byte-level BPE does.
void append_byte_level(Piece text, PieceBuffer& out);
/// Undoes that. A token with any other character, as an added one may have, stays as it is.
std::string from_byte_level(std::string_view token);

/// Returns such a token as "<0x0A>", to which a model falls back for an unknown character.
std::string fallback_token(unsigned char byte);
std::optional<char> fallback_byte(std::string_view token);

}  // namespace taut::text
