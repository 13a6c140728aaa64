#include "cuda/backend.hpp"

#include <dlfcn.h>

#include <bit>

#include "backend/host_access.hpp"
#include "backend/traffic.hpp"
#include "cuda/kernels.hpp"
#include "ops/diagnostics.hpp"

namespace taut {
namespace cuda {
namespace {

constexpr const char* plug_in = "libtaut_cuda.so";

std::shared_ptr<Gpu> open_gpu() {
  // It is never closed, since the driver keeps threads and handlers that run its code.
  void* const library = ::dlopen(plug_in, RTLD_NOW | RTLD_LOCAL);
  void* const entry = library ? ::dlsym(library, plug_in_entry) : nullptr;
  if (!entry) {
    fail<Error>(
        "cannot use the device \"cuda\": {}\n  hint: it needs a build with TAUT_WITH_CUDA, and "
        "CUDA 13, cuDNN 9 and NVIDIA's driver where the system looks for libraries.",
        ::dlerror());
  }
  std::shared_ptr<Gpu> gpu;
  reinterpret_cast<OpenGpu*>(entry)(TAUT_VERSION, gpu);
  return gpu;
}

/// Returns the widest type whose size divides all of these addresses and sizes.
DType widest_type(std::initializer_list<int64_t> numbers) {
  int64_t bits = 8;
  for (const int64_t number : numbers) bits |= number;
  return *dtype_named(fmt::format("u{}", 8 * (bits & -bits)));
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(bool allows_tf32) : allows_tf32_(allows_tf32) {}

  DeviceMemory allocate(int64_t bytes) override { return gpu_->allocate(bytes); }
  void upload(const void* host, std::byte* device, int64_t bytes) override {
    gpu_->transfer(host, device, bytes);
  }
  void download(const std::byte* device, void* host, int64_t bytes) override {
    gpu_->transfer(device, host, bytes);
  }
  bool shares_host_memory() const override { return false; }
  std::shared_ptr<void> pin(void* host, int64_t bytes) override { return gpu_->pin(host, bytes); }

  std::optional<OwnMemory> own_memory() const override {
    // The pool from which tensors come grows by 32 MiB, and code and graphs take some more.
    return OwnMemory{.free_bytes = free_bytes_, .overhead_bytes = 64 << 20};
  }

  void launch(const Kernel& kernel, const Addresses& at) override { kernel.run(at); }

  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    auto* const source = const_cast<std::byte*>(from);
    const DType dtype =
        widest_type({std::bit_cast<int64_t>(from), std::bit_cast<int64_t>(to), bytes});
    mover(false, dtype, bytes).run({&source, &to});
  }

  void fill(std::byte* to, int64_t bytes, int64_t pattern) override {
    mover(true, widest_type({std::bit_cast<int64_t>(to), bytes}), bytes)
        .run({nullptr, &to, nullptr, pattern});
  }

  void start() override { queue_.start(); }
  Status synchronize() override { return queue_.synchronize(); }
  void execute(const std::function<void()>& steps) override { steps(); }

  FusionLimits fusion_limits() const override { return {.has_f16_entropy = false}; }
  bool has_fast_products(DType) const override { return true; }
  bool is_faster_in_f32(const Node&) const override { return false; }
  bool takes_epilogue(const Node&) const override { return false; }

  double estimate_seconds(const Node& node) override {
    // These rates are round figures for a GPU of the last years.
    constexpr double flops_per_second = 3e13, bytes_per_second = 1e12, launch_seconds = 3e-6;
    const Traffic traffic = traffic_of(node);
    const Kernel kernel = kernel_for(node, traffic.strides, false, INT64_MAX);
    return launch_seconds + static_cast<double>(kernel.flops) / flops_per_second +
           static_cast<double>(traffic.bytes) / bytes_per_second;
  }

  Kernel kernel_for(const Node& node, const std::vector<Ints>& strides, bool,
                    int64_t scratch_limit) override try {
    // Printing is the one op whose purpose is to reach the host.
    if (node.op.as<Print>()) return reference_kernel(node, *this);
    KernelBuilder builder({*gpu_, allows_tf32_, scratch_limit}, types_of(node.operands), strides,
                          *node.types);
    for (const auto family :
         {build_map, build_matmul, build_convolution, build_reduction, build_softmax, build_norm,
          build_pool, build_indexing, build_join, build_random, build_scan, build_check,
          build_attention, build_projected_entropy, build_narrow_map, build_recurrence}) {
      if (family(node, builder)) return std::move(builder).finish(queue_);
    }
    fail<UnsupportedError>(
        "the device \"cuda\" has no kernel for {} on {}\n  hint: run this model on the CPU.",
        node.op.name(), node.operands[0].type());
  } catch (UnsupportedError& error) {
    if (node.origin) add_context(error, fmt::format("cannot compile {}", *node.origin));
    throw;
  }

  Kernel copy_kernel(const TensorType& type, const Ints& from, const Ints& to) override {
    KernelBuilder builder({*gpu_}, {type}, {from}, {type});
    builder.copy(builder.operand(0), builder.result(0, to));
    return std::move(builder).finish(queue_);
  }

 private:
  /// Copies and fills are kernels too, since they must not run after a check has failed.
  const Kernel& mover(bool fills, DType dtype, int64_t bytes) {
    constexpr size_t most_kept = 4096;
    if (movers_.size() > most_kept) movers_.clear();
    Kernel& kernel = movers_[{fills, dtype, bytes}];
    if (kernel.run) return kernel;
    const TensorType type = {dtype, {bytes / size_of(dtype)}};
    if (!fills) return kernel = copy_kernel(type, {1}, {1});
    KernelBuilder builder({*gpu_}, {}, {}, {type});
    Code code("fill");
    for_each_element(code, type.shape, {}, {{1}}, [&](const Texts&, const Texts& at) {
      code.store(builder.result(), at[0],
                 fmt::format("u64(given) >> {} % 8 * {} % 64", at[0], 8 * size_of(dtype)));
    });
    builder.add(code);
    return kernel = std::move(builder).finish(queue_);
  }

  bool allows_tf32_;
  std::shared_ptr<Gpu> gpu_ = open_gpu();
  int64_t free_bytes_ = gpu_->free_bytes();
  Queue queue_{gpu_};
  std::map<std::tuple<bool, DType, int64_t>, Kernel> movers_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(bool allows_tf32) {
  return std::make_unique<cuda::CudaBackend>(allows_tf32);
}

}  // namespace taut
