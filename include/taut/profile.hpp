#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace taut {

/// Where the time of a program goes.
struct Profile {
  struct Kernel {
    /// Such as `matmul for Gemm node "head/fc"`. Gradients go by the node that they are of.
    std::string name;
    /// The types of its operands and results.
    std::string types;
    /// All are means for one run. The bytes are the sizes of its operands and results.
    double calls = 0, seconds = 0, flops = 0, bytes = 0;
  };

  struct Call {
    /// Its place in `kernels`.
    int64_t kernel = 0;
    double start = 0, seconds = 0;
  };

  int64_t runs = 0;
  /// The slowest first.
  std::vector<Kernel> kernels;
  std::vector<Call> last_run;

  /// Of one run.
  double seconds() const;
  /// Writes the last run in Chrome's trace format, which Perfetto opens.
  void save_trace(const std::string& path) const;
};

/// A table of the time for each kind of kernel, and one of the slowest kernels.
std::string to_string(const Profile& profile, int64_t most_rows = 30);

}  // namespace taut
