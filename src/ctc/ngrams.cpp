#include "ctc/ngrams.hpp"

#include <algorithm>
#include <numeric>

namespace taut::ctc {

void Ngrams::reserve(std::span<const int64_t> counts) {
  // The root is a node too, and so is an <unk> that the file may lack.
  const int64_t nodes = std::accumulate(counts.begin(), counts.end(), int64_t{2});
  words_.reserve(nodes);
  log_probabilities_.reserve(nodes);
  contexts_.reserve(nodes - counts.back());
  first_children_.reserve(nodes - counts.back() + 1);
}

void Ngrams::add(const Entry& entry, bool is_highest) {
  if (first_children_.size() <= entry.context)
    first_children_.resize(entry.context + 1, static_cast<Node>(words_.size()));
  words_.push_back(entry.word);
  log_probabilities_.push_back(entry.log_probability);
  if (is_highest) return;
  const Node shorter =
      entry.context == root ? root : longest_match(contexts_[entry.context].shorter, entry.word);
  contexts_.push_back({entry.back_off, shorter});
}

// The last value ends the children of the order before. It is also where those of this order's
// first node will begin.
void Ngrams::close_order(Node first) {
  first_children_.resize(first + 1, static_cast<Node>(words_.size()));
}

Ngrams::Node Ngrams::find(Node context, WordId word) const {
  if (context == root) return word + 1;
  const auto begin = words_.begin() + first_children_[context],
             end = words_.begin() + first_children_[context + 1];
  const auto found = std::lower_bound(begin, end, word);
  return found != end && *found == word ? static_cast<Node>(found - words_.begin()) : root;
}

Ngrams::Node Ngrams::longest_match(Node context, WordId word) const {
  for (;; context = contexts_[context].shorter) {
    if (const Node found = find(context, word); found != root) return found;
  }
}

double Ngrams::advance(Node& context, WordId word) const {
  double back_off = 0;
  Node found = root;
  for (; (found = find(context, word)) == root; context = contexts_[context].shorter)
    back_off += contexts_[context].back_off;
  if (found < contexts_.size()) {
    context = found;
  } else if (context != root) {
    context = longest_match(contexts_[context].shorter, word);
  }
  return back_off + log_probabilities_[found];
}

}  // namespace taut::ctc
