#pragma once

#include "text/piece.hpp"

namespace taut::text {

enum class NormalForm { nfc, nfd, nfkc, nfkd };

/// Appends the text in one of Unicode's normal forms.
void append_normal_form(Piece text, NormalForm form, PieceBuffer& out);

}  // namespace taut::text
