#include "text/trie.hpp"

#include <algorithm>
#include <numeric>

namespace taut::text {

Trie::Trie(const StringList& keys) : labels_(1, '\0') {
  std::vector<uint32_t> sorted(keys.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });

  // Counting the nodes first spares the copy, and the idle half, of a vector that grows.
  size_t count = 2;
  std::string_view last;
  for (const uint32_t index : sorted) {
    const std::string_view key = keys[index];
    count += key.end() - std::mismatch(key.begin(), key.end(), last.begin(), last.end()).first;
    last = key;
  }
  nodes_.reserve(count);
  labels_.reserve(count);

  // Each node of a level stands for a range of the sorted keys, which agree up to its depth.
  std::vector<std::pair<uint32_t, uint32_t>> level = {{0, sorted.size()}}, next;
  for (size_t depth = 0; !level.empty(); ++depth, level.swap(next), next.clear()) {
    for (auto [at, end] : level) {
      Node& node = nodes_.emplace_back(Node{static_cast<uint32_t>(labels_.size())});
      while (at < end && keys[sorted[at]].size() == depth) node.key = sorted[at++];
      while (at < end) {
        const uint32_t begin = at;
        labels_ += keys[sorted[at]][depth];
        while (at < end && keys[sorted[at]][depth] == labels_.back()) ++at;
        next.emplace_back(begin, at);
      }
    }
  }
  nodes_.push_back({static_cast<uint32_t>(labels_.size())});
}

}  // namespace taut::text
