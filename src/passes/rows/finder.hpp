#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "passes/rows/sets.hpp"

namespace taut {

/// The rows of one batch that are in each set.
struct FoundRows {
  /// It has an entry for each set, in the order in which its rows are packed.
  std::vector<std::vector<int64_t>> sets;
  /// The lowest mask that is too high to hide a key for certain, if it was meant to, or else 0.
  double weak_mask = 0;

  /// Returns the set's rows, with the last one repeated to fill `size` entries. A filler thus
  /// computes what a real row does, and so meets no NaN of its own.
  std::vector<int64_t> padded(int set, int64_t size) const;
  /// Returns where each of all `rows` lies in the set. Those outside get the first place.
  std::vector<int64_t> places(int set, int64_t rows) const;
};

/// Works out sets of rows on the host. It copies their formulas, and so outlives their graph.
class RowFinder {
 public:
  /// It finds the `wanted` sets, and leaves those empty that they do not need. It adds dead nodes
  /// to the graph.
  RowFinder(Graph& graph, const RowSets& sets, const std::vector<int>& wanted);

  /// Throws InputError if a check in a formula refuses the data.
  FoundRows find(const std::function<Tensor(Value)>& read_input) const;

  const Values& inputs() const { return formulas_->inputs(); }
  /// Returns about how many elements `find` computes and holds.
  int64_t elements() const { return elements_; }
  /// Returns about what the formulas take.
  int64_t bytes() const;

 private:
  struct Step {
    /// Its values are those of `formulas_`, and a picked set has picked_rows in place of the pick.
    RowSet set;
    int index = 0;
    int64_t interleaved = 1;
  };

  std::shared_ptr<const Graph> formulas_;
  std::vector<Step> steps_;
  int set_count_;
  int64_t elements_ = 0;
};

}  // namespace taut
