#pragma once

#include <functional>
#include <vector>

#include "text/piece.hpp"
#include "text/setting.hpp"

namespace taut::text {

using PieceVisitor = std::function<void(Piece)>;

/// Splits text into words, as tokenizer.json's "pre_tokenizer" says. No token spans two words.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece, const PieceVisitor&)>;

  explicit PreTokenizer(const Setting& setting);

  /// Visits the words in order. None is empty, and each is valid only during its visit.
  void split(Piece text, const PieceVisitor& visit) const { split_from(0, text, visit); }

 private:
  void add_steps(const Setting& step);
  void split_from(size_t step, Piece text, const PieceVisitor& visit) const;

  std::vector<Step> steps_;
};

}  // namespace taut::text
