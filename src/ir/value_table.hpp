#pragma once

#include <cstddef>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// A T for each value that a graph has now, while its nodes keep their positions. Unlike a hash
/// table it is read in order by a sweep, which on a large graph is several times faster.
template <class T>
class ValueTable {
 public:
  explicit ValueTable(const Graph& graph) {
    size_t count = 0;
    starts_.reserve(graph.nodes().size());
    for (const auto& node : graph.nodes()) {
      starts_.push_back(count);
      count += node->types.size();
    }
    entries_.resize(count);
  }

  T& operator[](Value value) { return entries_[index_of(value)]; }
  const T& operator[](Value value) const { return entries_[index_of(value)]; }

 private:
  size_t index_of(Value value) const { return starts_[value.node().position] + value.index(); }

  std::vector<size_t> starts_;
  std::vector<T> entries_;
};

}  // namespace taut
