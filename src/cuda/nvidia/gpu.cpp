#include "cuda/gpu.hpp"

#include <map>
#include <mutex>

#include "cuda/nvidia/blas.hpp"
#include "cuda/nvidia/compiler.hpp"
#include "cuda/nvidia/dnn.hpp"

namespace taut::cuda {
namespace {

// The attention kernels use the TF32 instructions that came with Ampere.
constexpr int least_capability = 80;

int current_device() {
  int driver = 0, ordinal = 0, count = 0;
  cudaDriverGetVersion(&driver);
  require<Error>(driver > 0, "cannot use the device \"cuda\": this machine has no NVIDIA driver");
  const cudaError_t status = cudaGetDeviceCount(&count);
  require<Error>(status == cudaSuccess, "cannot use the device \"cuda\": {}",
                 cudaGetErrorString(status));
  check(cudaGetDevice(&ordinal), "be chosen");
  return ordinal;
}

/// Makes a GPU the thread's current one for a while. The caller may be using another, and a new
/// thread starts with the first.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal) : ordinal_(ordinal) {
    cudaGetDevice(&before_);
    if (before_ != ordinal_) cudaSetDevice(ordinal_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (before_ != ordinal_) cudaSetDevice(before_);
  }

 private:
  int ordinal_, before_ = 0;
};

Owned<cudaStream_t> new_stream() {
  return create(cudaStreamDestroy, [](auto* out) {
    check(cudaStreamCreateWithFlags(out, cudaStreamNonBlocking), "make a stream");
  });
}

/// A pool packs small tensors together, of which cudaMalloc would round many up to 2 MiB.
Owned<cudaMemPool_t> new_pool(int ordinal) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  return create(cudaMemPoolDestroy, [&](auto* out) {
    check(cudaMemPoolCreate(out, &properties), "make a memory pool");
  });
}

class NvidiaGpu final : public Gpu, public std::enable_shared_from_this<NvidiaGpu> {
 public:
  NvidiaGpu() {
    require<Error>(
        capability_ >= least_capability,
        "cannot use the device \"cuda\": the GPU's compute capability is {}.{}, and Taut needs 8.0",
        capability_ / 10, capability_ % 10);
  }

  int64_t free_bytes() const override {
    const DeviceScope scope(ordinal_);
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "report its memory");
    return static_cast<int64_t>(free);
  }

  int64_t shared_bytes() const override {
    return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  }

  DeviceMemory allocate(int64_t bytes) override {
    const DeviceScope scope(ordinal_);
    const std::string action = fmt::format("allocate {} bytes", bytes);
    void* start = nullptr;
    check(
        cudaMallocFromPoolAsync(&start, std::max<int64_t>(bytes, 1), pool_.get(), transfers_.get()),
        action);
    DeviceMemory memory(static_cast<std::byte*>(start),
                        [self = shared_from_this()](std::byte* at) { self->free(at); });
    check(cudaMemsetAsync(start, 0, bytes, transfers_.get()), action);
    check(cudaStreamSynchronize(transfers_.get()), action);
    return memory;
  }

  void transfer(const void* from, void* to, int64_t bytes) override {
    if (bytes == 0) return;
    const DeviceScope scope(ordinal_);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, transfers_.get()), "copy a tensor");
    check(cudaStreamSynchronize(transfers_.get()), "copy a tensor");
  }

  std::shared_ptr<void> pin(void* host, int64_t bytes) override {
    const DeviceScope scope(ordinal_);
    check(cudaHostRegister(host, bytes, cudaHostRegisterPortable),
          fmt::format("pin {} bytes of the host's memory", bytes));
    return {host, cudaHostUnregister};
  }

  std::vector<CompiledKernel> compile(std::span<const Source* const> sources,
                                      std::span<const Header> headers) override {
    // Sizes are no part of a kernel's text, so there are few texts, and they are kept for good.
    static std::mutex mutex;
    static std::map<std::pair<int, std::string>, cudaKernel_t> loaded;
    const std::lock_guard lock(mutex);
    const DeviceScope scope(ordinal_);
    std::map<std::string_view, const Source*> missing;
    for (const Source* source : sources) {
      if (!loaded.contains({ordinal_, source->text})) missing.emplace(source->text, source);
    }
    const std::vector<std::pair<std::string_view, const Source*>> work(missing.begin(),
                                                                       missing.end());
    std::vector<std::string> cubins(work.size());
    for_each_in_parallel(work.size(), [&](size_t i) {
      cubins[i] = compile_to_cubin(*work[i].second, headers, capability_);
    });
    for (size_t i = 0; i < work.size(); ++i)
      loaded.emplace(std::pair(ordinal_, work[i].second->text), load(*work[i].second, cubins[i]));
    std::vector<CompiledKernel> kernels;
    for (const Source* source : sources)
      kernels.push_back(launcher(*source, loaded.at({ordinal_, source->text})));
    return kernels;
  }

  std::optional<Routine> plan(const Gemm& problem, int64_t limit) override {
    const DeviceScope scope(ordinal_);
    return blas_.plan(problem, limit);
  }
  std::optional<Routine> plan(const Convolution& problem, int64_t limit) override {
    return plan_with_dnn(problem, limit);
  }
  std::optional<Routine> plan(const FlashAttention& problem, int64_t limit) override {
    return plan_with_dnn(problem, limit);
  }

  void run(const std::function<void()>& launches) override {
    const DeviceScope scope(ordinal_);
    launches();
  }

  std::function<void()> record(const std::function<void()>& launches) override {
    const DeviceScope scope(ordinal_);
    // In any other mode, a transfer on another thread would spoil the capture.
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed), "record a graph");
    cudaError_t status = cudaSuccess;
    const auto finish = [&] {
      return create(cudaGraphDestroy,
                    [&](auto* out) { status = cudaStreamEndCapture(stream_.get(), out); });
    };
    try {
      launches();
    } catch (...) {
      finish();
      throw;
    }
    const Owned<cudaGraph_t> graph = finish();
    check(status, "record a graph");
    const auto executable = create(cudaGraphExecDestroy, [&](auto* out) {
      check(cudaGraphInstantiate(out, graph.get(), 0), "prepare a graph");
    });
    return [executable, stream = stream_] {
      check(cudaGraphLaunch(executable.get(), stream.get()), "run a graph");
    };
  }

  Status wait(const std::byte* status) override {
    const DeviceScope scope(ordinal_);
    check(cudaMemcpyAsync(status_.get(), status, sizeof(Status), cudaMemcpyDeviceToHost,
                          stream_.get()),
          "finish its work");
    check(cudaStreamSynchronize(stream_.get()), "finish its work");
    return *static_cast<const Status*>(status_.get());
  }

 private:
  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, ordinal_), "describe itself");
    return value;
  }

  /// The pool gives the memory back to the driver when the stream is waited for.
  void free(std::byte* memory) const {
    const DeviceScope scope(ordinal_);
    cudaFreeAsync(memory, transfers_.get());
    cudaStreamSynchronize(transfers_.get());
  }

  cudaKernel_t load(const Source& source, const std::string& cubin) const {
    const std::string action = "load the kernel " + source.name;
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          action);
    check(cudaLibraryGetKernel(&kernel, library, source.name.c_str()), action);
    check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(source.shared_bytes), ordinal_),
          action);
    return kernel;
  }

  CompiledKernel launcher(const Source& source, cudaKernel_t kernel) const {
    return [kernel, threads = source.threads, shared = source.shared_bytes, stream = stream_.get()](
               int64_t blocks, std::span<const int64_t> words) {
      void* argument = const_cast<int64_t*>(words.data());
      check(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), &argument, shared, stream),
            "run a kernel");
    };
  }

  /// cuDNN is slow to start, and many models have no need of it.
  std::optional<Routine> plan_with_dnn(const DnnProblem& problem, int64_t limit) {
    const DeviceScope scope(ordinal_);
    if (!dnn_) dnn_.emplace(stream_.get());
    return dnn_->plan(problem, limit);
  }

  int ordinal_ = current_device();
  int capability_ = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                    attribute(cudaDevAttrComputeCapabilityMinor);
  Owned<cudaStream_t> stream_ = new_stream(), transfers_ = new_stream();
  Owned<cudaMemPool_t> pool_ = new_pool(ordinal_);
  Owned<void*> status_ = create(
      cudaFreeHost, [](void** out) { check(cudaMallocHost(out, sizeof(Status)), "pin memory"); });
  Blas blas_{stream_.get()};
  std::optional<Dnn> dnn_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void taut_open_gpu(std::string_view version,
                                                             std::shared_ptr<Gpu>& gpu) {
  require<Error>(version == TAUT_VERSION, "libtaut_cuda.so belongs to Taut {}, but this is Taut {}",
                 TAUT_VERSION, version);
  gpu = std::make_shared<NvidiaGpu>();
}

}  // namespace taut::cuda
