#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace taut::ctc {

using WordId = uint32_t;

/// The probabilities of a back-off model, as a tree in which an n-gram is a child of its first
/// n - 1 words. The nodes lie order by order, with siblings side by side and sorted by word. So an
/// n-gram of the highest order takes 8 bytes, and any other 20. All logarithms are natural.
class Ngrams {
 public:
  /// An n-gram. As a context, it is the longest ending of a text that the model knows.
  using Node = uint32_t;
  /// The root is the empty n-gram. It is nobody's child, so `find` can return it for "none".
  static constexpr Node root = 0;
  static constexpr int64_t most_ngrams = 4'000'000'000;

  struct Entry {
    Node context;
    WordId word;
    float log_probability, back_off;
  };

  /// Makes room for so many n-grams of each order.
  void reserve(std::span<const int64_t> counts);

  /// Adds the next order. Its entries are sorted by context and word, and no two are the same. The
  /// first order has one for every word, from 0 up.
  template <class Entries>
  void add_order(const Entries& entries, bool is_highest) {
    const auto first = static_cast<Node>(words_.size());
    for (const Entry& entry : entries) add(entry, is_highest);
    close_order(first);
  }

  Node find(Node context, WordId word) const;
  float unigram(WordId word) const { return log_probabilities_[word + 1]; }
  /// Returns the log-probability of the word after the context, and moves the context past it.
  double advance(Node& context, WordId word) const;

 private:
  struct Context {
    float back_off;
    /// The longest n-gram that is a proper ending of this one.
    Node shorter;
  };

  void add(const Entry& entry, bool is_highest);
  void close_order(Node first);
  /// Returns the longest n-gram that ends in the word, and before it in an ending of the context.
  Node longest_match(Node context, WordId word) const;

  std::vector<WordId> words_ = {0};
  std::vector<float> log_probabilities_ = {0};
  // The n-grams of the highest order are never contexts, and have no entry in these two.
  std::vector<Context> contexts_ = {{0, root}};
  /// A node's children end where those of the next node begin.
  std::vector<Node> first_children_;
};

}  // namespace taut::ctc
