#pragma once

#include <cstdint>
#include <vector>

#include "taut/tokenizer.hpp"
#include "text/piece.hpp"
#include "text/setting.hpp"

namespace taut::text {

/// Puts the special tokens around one text or two, as tokenizer.json's "post_processor" says.
class PostProcessor {
 public:
  /// One of the two texts, or else a special token.
  struct Part {
    enum class Kind { first_text, second_text, special };
    Kind kind = Kind::special;
    int32_t type_id = 0;
    int32_t id = 0;
  };

  explicit PostProcessor(const Setting& setting);

  /// `second` is null for a single text.
  EncodedPair join(const std::vector<Token>& first, const std::vector<Token>* second,
                   bool special_tokens) const;
  /// Whether the spaces at the ends of a token do not count as part of its place in the text.
  bool trims_offsets() const { return trims_offsets_; }

 private:
  void read_frame(const Setting& step);

  std::vector<Part> single_;
  std::vector<Part> pair_;
  bool trims_offsets_ = false;
};

}  // namespace taut::text
