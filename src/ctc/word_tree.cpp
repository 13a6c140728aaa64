#include "ctc/word_tree.hpp"

#include <algorithm>
#include <cmath>
#include <queue>

#include "base/errors.hpp"
#include "ctc/characters.hpp"

namespace taut::ctc {

WordTree::WordTree(const std::vector<Word>& words) {
  std::vector<std::pair<std::u32string, const Word*>> sorted;
  sorted.reserve(words.size());
  size_t characters = 0;
  for (const Word& word : words) {
    std::u32string& key = sorted.emplace_back(characters_of(word.text), &word).first;
    std::ranges::transform(key, key.begin(), without_case);
    characters += key.size();
  }
  require<InputError>(characters <= INT32_MAX, "its words have more than 2 billion characters");
  std::ranges::sort(sorted);

  // Each node stands for the run of sorted words that share their first `depth` characters.
  struct Run {
    size_t begin, end, depth;
  };
  std::queue<Run> runs({{0, 0, 0}, {0, sorted.size(), 0}});
  nodes_.resize(runs.size());
  for (Node node = 0; !runs.empty(); ++node, runs.pop()) {
    auto [at, end, depth] = runs.front();
    float best = -INFINITY;
    for (size_t i = at; i < end; ++i) best = std::max(best, sorted[i].second->score);
    nodes_[node] = {nodes_[node].character, static_cast<Node>(nodes_.size()),
                    static_cast<uint32_t>(ids_.size()), best};
    for (; at < end && sorted[at].first.size() == depth; ++at)
      ids_.push_back(sorted[at].second->id);
    while (at < end) {
      const size_t begin = at;
      const char32_t character = sorted[at].first[depth];
      while (at < end && sorted[at].first[depth] == character) ++at;
      nodes_.push_back({.character = character});
      runs.push({begin, at, depth + 1});
    }
  }
  nodes_.push_back({0, static_cast<Node>(nodes_.size()), static_cast<uint32_t>(ids_.size()), 0});
  nodes_.shrink_to_fit();
}

WordTree::Node WordTree::next(Node node, char32_t character) const {
  const auto begin = nodes_.begin() + nodes_[node].first_child,
             end = nodes_.begin() + nodes_[node + 1].first_child;
  const auto found = std::ranges::lower_bound(begin, end, character, {}, &Entry::character);
  return found != end && found->character == character ? static_cast<Node>(found - nodes_.begin())
                                                       : nowhere;
}

}  // namespace taut::ctc
