#pragma once

#include <map>
#include <mutex>

#include "backend/backend.hpp"

namespace taut {

/// A back end that is as awkward as the contract allows. Its addresses lie in pages that nothing
/// may access, so a direct read by the host crashes. It does queued work only in `synchronize`. The
/// bytes and the kernels are a CPU back end's, whose results it therefore matches bit for bit.
class DeferredBackend final : public Backend {
 public:
  DeferredBackend();

  DeviceMemory allocate(int64_t bytes) override;
  void upload(const void* host, std::byte* device, int64_t bytes) override;
  void download(const std::byte* device, void* host, int64_t bytes) override;
  bool shares_host_memory() const override { return false; }

  void launch(const Kernel& kernel, const Addresses& at) override;
  void copy(const std::byte* from, std::byte* to, int64_t bytes) override;
  void fill(std::byte* to, int64_t bytes, int64_t pattern) override;
  Status synchronize() override;
  void execute(const std::function<void()>& steps) override { cpu_->execute(steps); }

  int64_t host_bytes() const override { return cpu_->host_bytes(); }
  FusionLimits fusion_limits() const override { return cpu_->fusion_limits(); }
  bool has_fast_products(DType narrow) const override { return cpu_->has_fast_products(narrow); }
  bool is_faster_in_f32(const Node& node) const override { return cpu_->is_faster_in_f32(node); }
  double estimate_seconds(const Node& node) override { return cpu_->estimate_seconds(node); }
  bool takes_epilogue(const Node& node) const override { return cpu_->takes_epilogue(node); }
  Kernel kernel_for(const Node& node, const std::vector<Ints>& strides, bool may_pack,
                    int64_t scratch_limit) override;
  Kernel copy_kernel(const TensorType& type, const Ints& from, const Ints& to) override {
    return cpu_->copy_kernel(type, from, to);
  }

  /// Whether the ops for which the CPU has only scalar code run on the host. Otherwise it queues
  /// them, as a device with more kernels would, unless they may throw.
  bool falls_back = false;

  /// Counts the calls of `synchronize` that had kernels to wait for.
  int64_t waits = 0;
  int64_t longest_queue = 0, packed_launches = 0;
  /// The most bytes that one upload or download has moved.
  int64_t largest_transfer = 0;

 private:
  struct Allocation {
    DeviceMemory real;
    int64_t bytes;
  };

  /// Ends the process unless the bytes lie within one allocation that still exists.
  std::byte* translate(const std::byte* device, int64_t bytes = 0);
  void transfer(const void* from, void* to, int64_t bytes);

  std::unique_ptr<Backend> cpu_;
  std::mutex mutex_;
  std::map<const std::byte*, Allocation> allocations_;
  std::vector<std::function<void()>> queue_;
  bool has_queued_kernel_ = false;
};

}  // namespace taut
