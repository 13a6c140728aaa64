#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace taut {

/// Holds the time that each kernel of a program takes.
struct Profile {
  struct Kernel {
    /// For example `matmul for Gemm node "head/fc"`. A gradient is named after its forward node.
    std::string name;
    /// The types of its operands and results.
    std::string types;
    /// These are means over the runs. `bytes` adds up the kernel's operands and results.
    double calls = 0, seconds = 0, flops = 0, bytes = 0;
  };

  struct Call {
    /// The kernel's index in `kernels`.
    int64_t kernel = 0;
    double start = 0, seconds = 0;
  };

  int64_t runs = 0;
  /// The kernels are sorted with the slowest first.
  std::vector<Kernel> kernels;
  std::vector<Call> last_run;
  /// The mean share of the rows that ran, and what kept padded rows in the last run. See Plan.
  double row_share = 1;
  std::string rows_kept_by;

  /// Returns the mean time of one run.
  double seconds() const;
  /// Writes the last run in Chrome's trace format, which Perfetto opens.
  void save_trace(const std::string& path) const;
};

/// Formats a table of the time for each kind of kernel, and a table of the slowest kernels.
std::string to_string(const Profile& profile, int64_t most_rows = 30);

}  // namespace taut
