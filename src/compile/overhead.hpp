#pragma once

// All that a job takes beside its weights, state, constants and arena. Each figure is a bound that
// is worked out from counts, and never from a reading of the process, so that plans repeat.
// tests/python/test_peak_memory.py compares the bounds with real peaks.

#include "compile/job.hpp"
#include "formats/onnx.hpp"
#include "runtime/program.hpp"

namespace taut {

/// Every budget has this much room for cached programs other than the one that runs.
inline constexpr int64_t least_cache_bytes = 1 << 20;

/// What MPI's library and its shared buffers take in each rank.
inline constexpr int64_t mpi_bytes = 16 << 20;

/// Adds what a session holds before it compiles anything: Taut's code, and the `model` that it has
/// prepared from the caller's `source`.
void count_model(const onnx::Model& source, const onnx::Model& model, Budget& budget);

/// Returns what the program holds while it is cached, without its arena and its state.
int64_t cached_bytes(const Program& program);

/// The overhead of one job on one set of shapes. Compiling and running never overlap, so a budget
/// must cover only the larger of the two.
class Overhead {
 public:
  /// The graph is as it was imported.
  Overhead(const Budget& budget, const Graph& graph);
  /// Adds the counts of the program that has no savings. Call it before the methods below.
  void count(const Program& plain);

  /// Returns what a run takes beside the bytes that its program's own plan counts.
  int64_t beside_run() const;
  /// Returns what a run takes beyond that after a search, whose remains keep pages of the heap.
  int64_t pinned_by_search() const;
  /// Returns the peak of the compiler's own memory, with or without a search for savings.
  int64_t compiler_bytes(bool searches) const;
  /// Returns the whole peak while compiling, with the state that must stay in memory meanwhile.
  int64_t compiling_peak(bool searches) const;

 private:
  int64_t one_compilation() const;

  Budget budget_;
  int64_t imported_nodes_ = 0, table_bytes_ = 0;
  int64_t steps_ = 0, states_ = 0, weight_bytes_ = 0, state_bytes_ = 0;
  int64_t batch_bytes_ = 0, program_bytes_ = 0, folded_bytes_ = 0, kernel_bytes_ = 0;
};

}  // namespace taut
