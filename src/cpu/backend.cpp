#include "cpu/backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backend/traffic.hpp"
#include "base/heap.hpp"
#include "base/huge_pages.hpp"
#include "cpu/kernels.hpp"
#include "cpu/simd/amx.hpp"
#include "cpu/strided_copy.hpp"

namespace taut {
namespace cpu {
namespace {

/// It does each piece of work at once, so its queue is always empty.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  DeviceMemory allocate(int64_t bytes) override {
    constexpr int64_t cache_line = 64, huge_page = huge_page_bytes;
    void* memory = nullptr;
    const int64_t alignment = bytes >= huge_page ? huge_page : cache_line;
    require<Error>(posix_memalign(&memory, alignment, std::max(bytes, cache_line)) == 0,
                   "out of memory: cannot allocate {} bytes", bytes);
    ask_for_huge_pages(memory, bytes);
    auto* const start = static_cast<std::byte*>(memory);
    threads_.split(ceil_div(bytes, huge_page), huge_page, [&](Part part) {
      std::fill(start + part.begin * huge_page, start + std::min(part.end * huge_page, bytes),
                std::byte{0});
    });
    return {start, [bytes](std::byte* own) { free_to_system(own, bytes); }};
  }

  void upload(const void* host, std::byte* device, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, device);
  }

  void download(const std::byte* device, void* host, int64_t bytes) override {
    copy_in_parallel(device, static_cast<std::byte*>(host), bytes);
  }

  bool shares_host_memory() const override { return true; }

  void launch(const Kernel& kernel, const Addresses& at) override {
    if (!has_failed()) kernel.run(at);
  }

  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    if (!has_failed()) copy_in_parallel(from, to, bytes);
  }

  void fill(std::byte* to, int64_t bytes, int64_t pattern) override {
    if (has_failed()) return;
    for (; bytes >= 8; bytes -= 8, to += 8) std::memcpy(to, &pattern, 8);
    std::memcpy(to, &pattern, bytes);
  }

  Status synchronize() override { return std::exchange(status_, {}); }

  int64_t host_bytes() const override {
    // This covers the part of a thread's stack that kernels touch, and its own heap.
    constexpr int64_t per_thread = 128 << 10;
    return per_thread * threads_.count();
  }

  FusionLimits fusion_limits() const override {
    // With fewer queries, as in decoding, packing the keys costs more than the tiles save.
    // With many rows AMX gains more on a widened matrix than the widening costs.
    return {.min_attention_queries = 4,
            .has_f16_entropy = false,
            .max_quantized_rows = simd::amx::is_available() ? 48 : INT64_MAX,
            .has_integer_product = true};
  }

  bool has_fast_products(DType narrow) const override { return has_instructions_for(narrow); }

  bool is_faster_in_f32(const Node& node) const override { return takes_winograd(node); }

  double estimate_seconds(const Node& node) override {
    // These rates are those of one core.
    constexpr double flops_per_second = 8e10, bytes_per_second = 8e9, call_seconds = 2e-7;
    const auto [strides, bytes] = traffic_of(node);
    const Kernel kernel = kernel_for(node, strides, false, INT64_MAX);
    return call_seconds + kernel.flops / flops_per_second +
           (kernel.is_reference ? 50 : 1) * bytes / bytes_per_second;
  }

  bool takes_epilogue(const Node& node) const override { return cpu::takes_epilogue(node); }

  Kernel kernel_for(const Node& node, const std::vector<Ints>& operand_strides, bool may_pack,
                    int64_t scratch_limit) override {
    const Site site = {node, operand_strides, threads_, DType::f32, may_pack};
    const auto is_empty = [](Value x) { return x.size() == 0; };
    if (std::any_of(node.operands.begin(), node.operands.end(), is_empty))
      return reference_kernel(node, *this);
    const ThreadCountScope scope(threads_.count());
    MaybeKernel kernel = find_kernel(site);
    for (Threads fewer = threads_;
         kernel && kernel->scratch_bytes > scratch_limit && fewer.count() > 1;) {
      fewer = fewer.halved();
      const ThreadCountScope own_scope(fewer.count());
      MaybeKernel other = find_kernel({node, operand_strides, fewer, DType::f32, may_pack});
      if (other && other->scratch_bytes < kernel->scratch_bytes) kernel = std::move(other);
    }
    if (!kernel) kernel = check_kernel(site, status_);
    return kernel ? std::move(*kernel) : reference_kernel(node, *this);
  }

  Kernel copy_kernel(const TensorType& type, const Ints& from, const Ints& to) override {
    return {.operand_strides = {from},
            .result_strides = {to},
            .run = [copy = StridedCopy(type, from, to, threads_)](const Addresses& at) {
              copy(at.operands[0], at.results[0]);
            }};
  }

  void execute(const std::function<void()>& steps) override {
    const ThreadCountScope scope(threads_.count());
    const FlushDenormalsScope flush;
    steps();
  }

 private:
  bool has_failed() const { return status_.check >= 0; }

  void copy_in_parallel(const std::byte* from, std::byte* to, int64_t bytes) const {
    constexpr int64_t line = 64;
    threads_.split(ceil_div(bytes, line), 4, [&](Part part) {
      std::copy(from + part.begin * line, from + std::min(part.end * line, bytes),
                to + part.begin * line);
    });
  }

  Threads threads_;
  Status status_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace taut
