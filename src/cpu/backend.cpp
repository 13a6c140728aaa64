#include "cpu/backend.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/huge_pages.hpp"
#include "cpu/kernels.hpp"
#include "cpu/strided_copy.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace cpu {
namespace {

Kernel reference_kernel(const Site& site) {
  Kernel kernel = site.row_major();
  kernel.is_reference = true;
  kernel.run = [op = site.node.op, operands = types_of(site.node.operands),
                results = *site.node.types, in = std::vector<In>(),
                out = std::vector<Out>()](const Addresses& at) mutable {
    in.clear();
    out.clear();
    for (const TensorType& x : operands) in.push_back({{x.dtype, at.operands[in.size()]}, &x});
    for (const TensorType& y : results) out.push_back({{y.dtype, at.results[out.size()]}, &y});
    op.evaluate({in, out});
  };
  return kernel;
}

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
    return {static_cast<std::byte*>(memory), std::free};
  }

  void upload(const void* host, std::byte* device, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, device);
  }

  void download(const std::byte* device, void* host, int64_t bytes) override {
    copy(device, static_cast<std::byte*>(host), bytes);
  }

  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    constexpr int64_t line = 64;
    threads_.split(ceil_div(bytes, line), 4, [&](Part part) {
      std::copy(from + part.begin * line, from + std::min(part.end * line, bytes),
                to + part.begin * line);
    });
  }

  Tensor view(const DeviceMemory& memory, const TensorType& type) override {
    return Tensor::borrow(type.dtype, type.shape, memory.get(), memory);
  }

  FusionLimits fusion_limits() const override {
    // With fewer queries, as in decoding, packing the keys costs more than the tiles save.
    return {.min_attention_queries = 4, .has_f16_entropy = false};
  }

  bool has_fast_products(DType narrow) const override { return has_instructions_for(narrow); }

  bool is_faster_in_f32(const Node& node) const override { return takes_winograd(node); }

  double estimate_seconds(const Node& node) override {
    // For one core.
    constexpr double flops_per_second = 8e10, bytes_per_second = 8e9, call_seconds = 2e-7;
    std::vector<Ints> strides;
    int64_t bytes = 0;
    for (const Value x : node.operands) {
      strides.push_back(row_major_strides(x.shape()));
      if (!x.defined_by<Broadcast>()) bytes += x.type().byte_size();
    }
    for (const TensorType& y : node.types) bytes += y.byte_size();
    const Kernel kernel = kernel_for(node, strides, false);
    return call_seconds + kernel.flops / flops_per_second +
           (kernel.is_reference ? 50 : 1) * bytes / bytes_per_second;
  }

  bool takes_epilogue(const Node& node) const override { return cpu::takes_epilogue(node); }

  Kernel kernel_for(const Node& node, const std::vector<Ints>& operand_strides,
                    bool may_pack) override {
    const Site site = {node, operand_strides, threads_, DType::f32, may_pack};
    const auto is_empty = [](Value x) { return x.size() == 0; };
    if (std::any_of(node.operands.begin(), node.operands.end(), is_empty)) {
      return reference_kernel(site);
    }
    const ThreadCountScope scope(threads_.count());
    MaybeKernel kernel = find_kernel(site);
    return kernel ? std::move(*kernel) : reference_kernel(site);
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
  Threads threads_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace taut
