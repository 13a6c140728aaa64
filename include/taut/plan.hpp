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

/// What one compiled program needs, known before it runs.
struct Plan {
  /// The sum of the next four.
  int64_t total_bytes = 0;
  int64_t weight_bytes = 0;
  /// Optimizer state and running statistics.
  int64_t state_bytes = 0;
  int64_t constant_bytes = 0;
  /// The batch, activations, gradients, results and kernel scratch.
  int64_t arena_bytes = 0;
  /// The arena's live bytes at their peak; no packing of this order can need less.
  int64_t lower_bound_bytes = 0;

  /// Kernel calls in one run of the program. Here and below, a loop's body and both branches of an
  /// If count once.
  int64_t steps = 0;
  /// Those that the program holds. A graph that is called many times is compiled once.
  int64_t kernels = 0;
  /// Those that use the scalar reference evaluation, and the largest tensor any of them touches.
  int64_t reference_steps = 0;
  int64_t largest_reference_bytes = 0;
  /// Floating-point operations in matrix products and convolutions.
  int64_t flops = 0;

  /// The names and bytes of the largest tensors at the arena's peak.
  std::vector<std::pair<std::string, int64_t>> largest_at_peak;
  /// For people to read: what is computed again, sliced or offloaded to save memory.
  std::vector<std::string> savings;
  /// How many times as long those make a run, by a rough estimate.
  double estimated_slowdown = 1;
  /// In files, and so not part of the total.
  int64_t offloaded_bytes = 0;
  /// What total_bytes would be if there were no budget.
  int64_t unconstrained_bytes = 0;

  /// Writes one self-contained HTML page: the live memory over a run, a map of the arena, what
  /// fills the peak and what a budget changed.
  void save_report(const std::string& path, const std::string& title = "") const;

  /// For experimental::schedule.
  std::shared_ptr<const memory::PlannedModule> internals;
};

/// The plan as a table.
std::string to_string(const Plan& plan);
std::ostream& operator<<(std::ostream& out, const Plan& plan);

/// Reads a size such as "512MiB", "1.5 GB" or "4096".
int64_t parse_bytes(std::string_view text);
/// Writes a size such as "1.50 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace taut
