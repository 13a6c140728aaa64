#pragma once

#include <functional>
#include <vector>

#include "text/piece.hpp"
#include "text/setting.hpp"

namespace taut::text {

/// Rewrites text before it is split into words, as tokenizer.json's "normalizer" says.
class Normalizer {
 public:
  using Step = std::function<void(Piece, PieceBuffer&)>;

  explicit Normalizer(const Setting& setting);

  /// The result lies in `text` or in `buffer`.
  Piece normalize(Piece text, PieceBuffer& buffer) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace taut::text
