#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ctc/ngrams.hpp"

namespace taut::ctc {

/// A prefix tree of words, by their characters without case.
class WordTree {
 public:
  using Node = uint32_t;
  /// Text with which no word begins is at `nowhere`, a node without children or words.
  static constexpr Node nowhere = 0, root = 1;

  struct Word {
    std::string_view text;
    WordId id = 0;
    float score = 0;
  };

  WordTree() : WordTree(std::vector<Word>()) {}
  explicit WordTree(const std::vector<Word>& words);

  /// The character must have no case.
  Node next(Node node, char32_t character) const;
  /// Returns the words that end at the node. They differ only in case.
  std::span<const WordId> words(Node node) const {
    return {ids_.data() + nodes_[node].first_word, ids_.data() + nodes_[node + 1].first_word};
  }
  /// Returns the highest score of a word at the node or below it.
  float best_score(Node node) const { return nodes_[node].best_score; }

 private:
  /// Nodes lie level by level, so a node's children and words end where the next node's begin.
  struct Entry {
    char32_t character;
    Node first_child;
    uint32_t first_word;
    float best_score;
  };

  std::vector<Entry> nodes_;
  std::vector<WordId> ids_;
};

}  // namespace taut::ctc
