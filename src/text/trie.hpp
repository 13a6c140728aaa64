#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "text/vocabulary.hpp"

namespace taut::text {

/// Finds the keys with which a text begins. A node takes nine bytes: the nodes lie level by level,
/// so the children of each are neighbours, and end where those of the next one begin.
class Trie {
 public:
  struct Match {
    size_t length = 0;
    /// The key's index in the list, which is the last one if the list repeats it.
    int32_t key = -1;
  };

  Trie() : Trie(StringList()) {}
  explicit Trie(const StringList& keys);

  /// Visits each key that is `prefix` and then a beginning of `text`, from the shortest on. The
  /// lengths leave out the prefix, and are never 0.
  template <class Visit>
  void visit_matches(std::string_view prefix, std::string_view text, const Visit& visit) const {
    uint32_t node = 0;
    for (const char byte : prefix)
      if (!descend(node, byte)) return;
    for (size_t at = 0; at < text.size() && descend(node, text[at]); ++at)
      if (nodes_[node].key >= 0) visit(Match{at + 1, nodes_[node].key});
  }

  /// The length is 0 if no key matches.
  Match longest_match(std::string_view prefix, std::string_view text) const {
    Match longest;
    visit_matches(prefix, text, [&](Match match) { longest = match; });
    return longest;
  }

 private:
  struct Node {
    uint32_t first_child = 0;
    int32_t key = -1;
  };

  bool descend(uint32_t& node, char byte) const {
    const uint32_t first = nodes_[node].first_child, count = nodes_[node + 1].first_child - first;
    const void* child = std::memchr(labels_.data() + first, byte, count);
    if (child) node = static_cast<const char*>(child) - labels_.data();
    return child != nullptr;
  }

  /// There is one more at the end, which only bounds the children of the last.
  std::vector<Node> nodes_;
  /// The byte that leads to each node.
  std::string labels_;
};

}  // namespace taut::text
