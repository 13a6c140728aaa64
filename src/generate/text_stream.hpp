#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "taut/tokenizer.hpp"

namespace taut {

/// Turns tokens into text as they come. A token's text may depend on the one before it, and a
/// character may take several, so it decodes the last few together.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// Returns the text that the token completes.
  std::string add(int64_t token) {
    tokens_.push_back(token);
    std::string text = rest();
    if (text.empty() || text.ends_with("\uFFFD")) return "";
    tokens_.erase(tokens_.begin(), tokens_.begin() + shown_);
    shown_ = std::ssize(tokens_);
    return text;
  }

  /// Returns what has been held back.
  std::string rest() const {
    const std::string known = tokenizer_.decode(std::span(tokens_).first(shown_));
    const std::string all = tokenizer_.decode(tokens_);
    // With byte tokens, an incomplete character spoils those before it.
    return all.starts_with(known) ? all.substr(known.size())
                                  : tokenizer_.decode(std::span(tokens_).subspan(shown_));
  }

 private:
  const Tokenizer& tokenizer_;
  std::vector<int64_t> tokens_;
  /// The text of so many of those has been returned.
  int64_t shown_ = 0;
};

}  // namespace taut
