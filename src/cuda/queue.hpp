#pragma once

#include <map>

#include "cuda/code.hpp"

namespace taut::cuda {

/// One launch of a generated kernel, or of a library's routine.
struct Launch {
  std::vector<Place> places;
  std::optional<Routine> routine;

  Source source;
  /// It is compiled just before its first run, since a budget search drops most kernels unused.
  CompiledKernel function;
  int64_t blocks = 0;
  Ints words;
  /// If set, it is left out when its two places turn out to be one.
  bool is_copy = false;
};

/// What one Kernel launches.
struct Launches {
  std::vector<Launch> all;
  size_t operands = 0, results = 0;
  /// Where the workspace starts in the scratch, before it is aligned.
  int64_t workspace_offset = 0;
};

/// Collects the launches between two synchronisations. If the same ones have come before, with the
/// same addresses, they run as one CUDA graph.
class Queue {
 public:
  explicit Queue(std::shared_ptr<Gpu> gpu);

  void add(const std::shared_ptr<Launches>& launches, const Addresses& at);
  /// Sends what has been added to the device, and does not wait for it.
  void start();
  Status synchronize();

 private:
  /// For each kernel: its check, and the addresses of its launches, scratch, operands and results.
  using Key = Ints;
  using Kernels = std::vector<std::shared_ptr<Launches>>;
  struct Recording {
    /// Holding these keeps other kernels from getting their addresses, and so from matching the
    /// key.
    Kernels kernels;
    std::function<void()> replay;
    int64_t last_use = 0;
  };

  void clear_status();
  void compile(const Kernels& kernels);
  void launch(const Kernels& kernels, const Key& key);
  void forget_old_recordings();

  std::shared_ptr<Gpu> gpu_;
  DeviceMemory status_;
  Kernels kernels_;
  Key key_;
  bool is_busy_ = false;
  std::map<Key, Recording> recordings_;
  int64_t recorded_kernels_ = 0, starts_ = 0;
};

}  // namespace taut::cuda
