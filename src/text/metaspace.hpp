#pragma once

#include <string>

#include "text/setting.hpp"

namespace taut::text {

/// The settings that the pre-tokenizer and the decoder of this name share. They write each space as
/// a visible character, as SentencePiece does.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Setting& setting)
      : replacement(setting["replacement"].character()), splits(setting["split"].flag(true)) {
    const std::string scheme = setting["prepend_scheme"].text("always");
    if (scheme != "always" && scheme != "first" && scheme != "never")
      setting["prepend_scheme"].refuse();
    if (scheme == "first") prepend = Prepend::first;
    // Older files have only this flag.
    if (scheme == "never" || !setting["add_prefix_space"].flag(true)) prepend = Prepend::never;
  }

  std::string replacement;
  bool splits;
  /// Which pieces get a space in front.
  Prepend prepend = Prepend::always;
};

}  // namespace taut::text
