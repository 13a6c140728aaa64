#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compile/job.hpp"
#include "passes/rows/demands.hpp"
#include "passes/rows/finder.hpp"
#include "train/accumulation.hpp"

namespace taut {

/// Returns the value of an input or a weight, if it is known.
using ValueSource = std::function<std::optional<Tensor>(const std::string& name)>;

/// The rows of one batch that can reach a result.
struct LiveRows {
  /// The packed size of each set of rows, by its index. It is empty if the dense program should
  /// run.
  Ints sizes;
  /// The inputs that list the rows for a program of those sizes.
  Tensors feeds;
  /// See Plan.
  double share = 1;
  std::string kept_by;
};

/// Finds the live rows of the batches of one job and shape, and chooses the program for them.
///
/// The choice depends on the batch alone, and never on which programs are cached. Otherwise a run
/// that is resumed would round differently.
class RowChooser {
 public:
  /// `graph` is the forward graph of a micro-batch. It gets some dead nodes.
  RowChooser(Graph& graph, const Job& job, MicroBatches batches);

  /// Without the batch's values, or if they are bad, it chooses the dense program.
  LiveRows choose(const ValueSource& values) const;
  /// Describes a run of the dense program.
  LiveRows dense() const { return {.share = dense_work_ / work_, .kept_by = kept_by_}; }
  bool may_pack() const { return finder_.has_value(); }

  /// Return what it holds, and what a choice takes beside that.
  int64_t bytes() const;
  int64_t working_bytes() const;

 private:
  struct PackedSet {
    int index;
    int64_t rows, most;
    double work_per_row;
    bool reads_data;
  };

  std::vector<FoundRows> find(const ValueSource& values) const;
  Ints sizes_for(const std::vector<FoundRows>& found) const;
  double work_with(const Ints& sizes) const;

  MicroBatches batches_;
  bool is_forced_;
  /// Rounding one set's size up adds at most this share to the work.
  double most_waste_;
  std::optional<RowFinder> finder_;
  std::vector<PackedSet> sets_;
  /// The products' operations on all rows, in the dense program, and outside the packed sets.
  double work_ = 1, dense_work_ = 1, whole_work_ = 0;
  std::string kept_by_;
};

}  // namespace taut
