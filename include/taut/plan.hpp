#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace taut {

namespace memory {
struct PlannedModule;
}

/// The memory and the work that one compiled program needs, which are known before it runs.
struct Plan {
  /// The sum of the next four and overhead_bytes. A budget bounds this.
  int64_t total_bytes = 0;
  int64_t weight_bytes = 0;
  /// Optimizer state and running statistics.
  int64_t state_bytes = 0;
  int64_t constant_bytes = 0;
  /// The batch, activations, gradients, results and kernel scratch.
  int64_t arena_bytes = 0;
  /// The arena's live bytes at their peak. No packing can need less for this order of kernels.
  int64_t lower_bound_bytes = 0;

  /// The number of kernel calls in one run. In these counts, a loop's body and both branches of an
  /// If count once.
  int64_t steps = 0;
  /// The number of compiled kernels. A graph that is called many times is compiled once.
  int64_t kernels = 0;
  /// The number of calls that fall back to slow scalar code, and the largest tensor that they
  /// touch.
  int64_t reference_steps = 0;
  int64_t largest_reference_bytes = 0;
  /// Floating-point operations in matrix products and convolutions.
  int64_t flops = 0;
  /// The share of the products' rows, weighted by their work, that runs for the planned batch. The
  /// others cannot reach a result. All other figures are for a batch in which every row can.
  double row_share = 1;
  /// Names what needs the padded rows too, or is empty.
  std::string rows_kept_by;

  /// The names and bytes of the largest tensors at the arena's peak.
  std::vector<std::pair<std::string, int64_t>> largest_at_peak;
  /// Describes in words what is recomputed, sliced or offloaded to save memory.
  std::vector<std::string> savings;
  /// A rough estimate of the factor by which the savings slow a run down.
  double estimated_slowdown = 1;
  /// The bytes that are kept in files. They are not part of total_bytes.
  int64_t offloaded_bytes = 0;
  /// What total_bytes would be if there were no budget.
  int64_t unconstrained_bytes = 0;
  /// All else that Taut takes: its code and threads, the graph, the compiler's own peak, cached
  /// programs, and the buffers for data and results. It is worked out from counts, and so repeats.
  int64_t overhead_bytes = 0;

  /// Writes one self-contained HTML page: the live memory over a run, a map of the arena, what
  /// fills the peak and what a budget changed.
  void save_report(const std::string& path, const std::string& title = "") const;

  /// The planner's own data, which experimental::schedule reads.
  std::shared_ptr<const memory::PlannedModule> internals;
};

/// Formats the plan as a table.
std::string to_string(const Plan& plan);
std::ostream& operator<<(std::ostream& out, const Plan& plan);

/// Reads a size such as "512MiB", "1.5 GB" or "4096".
int64_t parse_bytes(std::string_view text);
/// Writes a size such as "1.50 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace taut
