// A plug-in that simulates a GPU on the host. It reads these variables of the environment:
//
//   TAUT_SIMULATOR=compile     compiles and plans everything, but runs nothing
//   TAUT_SIMULATOR=decline     has no routine for any problem, so that the generated loops run
//   TAUT_SIMULATOR_LOG=FILE    gets a line for each allocation, pin, graph and wait

#include "cuda/gpu.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <fstream>

#include "cuda/nvidia/dnn.hpp"
#include "cuda/simulator/kernel_cache.hpp"
#include "cuda/simulator/libraries.hpp"

namespace taut::cuda {
namespace {

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value ? value : "";
}

class SimulatedGpu final : public Gpu {
 public:
  int64_t free_bytes() const override { return int64_t{80} << 30; }
  int64_t shared_bytes() const override { return 227 << 10; }

  /// The memory lies between two pages that cannot be touched.
  DeviceMemory allocate(int64_t bytes) override {
    const int64_t page = ::sysconf(_SC_PAGESIZE), inner = round_up(bytes, page),
                  whole = inner + 2 * page;
    auto* const start = static_cast<std::byte*>(
        ::mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    require<Error>(
        start != MAP_FAILED && ::mprotect(start + page, inner, PROT_READ | PROT_WRITE) == 0,
        "the simulator has no memory");
    log("held", *held_ += bytes);
    return {start + page + inner - round_up(bytes, 64),
            [=, held = held_](std::byte*) { ::munmap(start, whole), *held -= bytes; }};
  }

  void transfer(const void* from, void* to, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  std::shared_ptr<void> pin(void*, int64_t bytes) override { return log("pin", bytes), nullptr; }

  std::vector<CompiledKernel> compile(std::span<const Source* const> sources,
                                      std::span<const Header> headers) override {
    std::vector<CompiledKernel> launchers;
    for (const HostKernel kernel : compile_kernels(sources, headers, runs_)) {
      const Source& source = *sources[launchers.size()];
      launchers.emplace_back([this, kernel, threads = source.threads, shared = source.shared_bytes](
                                 int64_t blocks, std::span<const int64_t> words) {
        add([=, own = Ints(words.begin(), words.end())] {
          run_grid(kernel, own.data(), blocks, threads, shared);
        });
      });
    }
    return launchers;
  }

  std::optional<Routine> plan(const Gemm& problem, int64_t limit) override {
    return routine_for(problem, limit);
  }

  std::optional<Routine> plan(const Convolution& problem, int64_t limit) override {
    if (const auto objection = objection_to(problem, simulated_capability))
      fail<Error>("cuDNN refuses a convolution: {}", *objection);
    return routine_for(problem, limit);
  }

  std::optional<Routine> plan(const FlashAttention& problem, int64_t limit) override {
    if (objection_to(problem, simulated_capability)) return std::nullopt;
    log("attention", problem.q[2]);
    return routine_for(problem, limit);
  }

  void run(const std::function<void()>& launches) override { launches(); }

  std::function<void()> record(const std::function<void()>& launches) override {
    Work earlier = std::exchange(stream_, {});
    launches();
    return [this, graph = std::exchange(stream_, std::move(earlier))] {
      log("graph", std::ssize(graph));
      stream_.insert(stream_.end(), graph.begin(), graph.end());
    };
  }

  /// The work runs only now, so that a missing wait shows.
  Status wait(const std::byte* status) override {
    log("wait", std::ssize(stream_));
    for (const auto& each : std::exchange(stream_, {})) {
      if (runs_) each();
    }
    return *reinterpret_cast<const Status*>(status);
  }

 private:
  using Work = std::vector<std::function<void()>>;

  void add(std::function<void()> launch) { stream_.push_back(std::move(launch)); }

  void log(std::string_view event, int64_t number) const {
    if (!log_.empty()) std::ofstream(log_, std::ios::app) << event << ' ' << number << '\n';
  }

  /// A routine scribbles on its workspace before it reads its operands.
  std::optional<Routine> routine_for(const auto& problem, int64_t limit) {
    if (mode_ == "decline") return std::nullopt;
    const int64_t bytes = std::min<int64_t>(limit, 1000);
    const auto launch = [=, this](Pointers tensors, std::byte* workspace) {
      require<Error>(std::bit_cast<int64_t>(workspace) % Routine::workspace_alignment == 0,
                     "a workspace is misaligned");
      add([=, own = std::vector(tensors.begin(), tensors.end())] {
        std::fill_n(workspace, bytes, std::byte{0xFF});
        compute(problem, own);
      });
    };
    return Routine{bytes, launch};
  }

  std::string mode_ = variable("TAUT_SIMULATOR"), log_ = variable("TAUT_SIMULATOR_LOG");
  bool runs_ = mode_ != "compile";
  std::shared_ptr<std::atomic<int64_t>> held_ = std::make_shared<std::atomic<int64_t>>();
  Work stream_;
};

}  // namespace

// The tests look for this name.
extern "C" void taut_is_simulator() {}

extern "C" void taut_open_gpu(std::string_view, std::shared_ptr<Gpu>& gpu) {
  gpu = std::make_shared<SimulatedGpu>();
}

}  // namespace taut::cuda
