#pragma once

#include <functional>
#include <optional>

#include "backend/backend.hpp"
#include "compile/assemble.hpp"
#include "ir/graph.hpp"
#include "passes/passes.hpp"
#include "taut/experimental.hpp"
#include "taut/precision.hpp"

namespace taut {

/// The 16-bit type of a lower precision.
inline DType narrow_dtype(Precision precision) {
  return precision == Precision::bf16 ? DType::bf16 : DType::f16;
}

/// The ways to save memory that must be chosen before autodiff.
struct Savings {
  bool checkpoints_loops = false;
  /// No copies of fixed weights are prepared, so that the weights can be read from their file.
  bool leaves_weights = false;
  /// Larger weights are cut, unless this is 0.
  int64_t weight_slice_bytes = 0;
  int64_t batch_slices = 1;
};

/// A job as the passes and the budget search see it: a source of graphs, and what they may do.
struct Compilation {
  /// Gives the imported graph with its outputs set, anew for each attempt.
  std::function<Graph()> import;
  /// If it is set, it may pack the live rows of the optimised forward graph, and says if it has.
  std::function<bool(Graph&)> pack_rows;
  /// Appends to the optimised forward graph its backward pass, its updates and its loop over
  /// micro-batches. Without `needs_finish` it is called only for a batch in slices.
  std::function<void(Graph&, const Savings&)> finish;
  bool needs_finish = false;
  /// Whether all outputs are sums over the batch, if they are anything that can be sliced.
  bool may_slice_batch = false;
  /// It is false where ranks must agree on the weights, whatever each does to fit its budget.
  bool may_slice_weights = true;
  /// Whether it is a pipeline's stage in training, which `checkpoints_loops` makes stash less.
  bool stashes = false;
  experimental::CompilerOptions options;
  Precision precision = Precision::f32;
  std::optional<Marks> marks;
  /// A kernel that would take more scratch than this runs on fewer threads.
  int64_t scratch_limit = INT64_MAX;
};

// TAUT_TRACE=time prints the time of each pass to standard error, and TAUT_TRACE=ir also the graph
// after it.

/// Runs the passes that come before recomputation for a budget. Returns nothing if the batch cannot
/// be cut into so many slices.
std::optional<Graph> optimize(const Compilation& compilation, const Savings& savings,
                              Backend& backend);

/// Runs the remaining passes, and assembles the program.
Program make_program(Graph graph, const Compilation& compilation, Backend& backend,
                     const std::optional<Offload>& offload = {});

/// Compiles a graph, runs it once, and returns its first output.
Tensor compute(Graph graph, Backend& backend, const std::vector<Tensor>& inputs = {});

/// Whether TAUT_CHECK is set, as it is in the tests: then the graph is verified after every pass
/// rather than only the last, and the arena is poisoned before each run.
bool extra_checks_wanted();

}  // namespace taut
