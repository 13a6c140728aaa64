#pragma once

// All that the CUDA back end asks of a GPU and of NVIDIA's libraries. A plug-in provides it, so
// that a job on the CPU never loads those libraries. The plug-in can call nothing else of Taut's.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"

namespace taut::cuda {

/// A file that generated source may include.
struct Header {
  const char *name, *text;
};

/// CUDA C++ for one kernel. Its one parameter is a struct of 64-bit words.
struct Source {
  std::string name, text;
  int threads = 0;
  int64_t shared_bytes = 0;
};

/// Adds a compiled kernel to the stream.
using CompiledKernel = std::function<void(int64_t blocks, std::span<const int64_t> words)>;

/// A library's routine, planned for one problem.
struct Routine {
  static constexpr int64_t workspace_alignment = 256;

  int64_t workspace_bytes = 0;
  /// Adds the routine to the stream. Each kind of problem says which tensors it takes.
  std::function<void(std::span<std::byte* const> tensors, std::byte* workspace)> launch;
};

/// (a, b, c): c [m, n] = a [m, k] b [k, n], in the column-major terms of BLAS. The sums are in the
/// type of c, which is f64 for operands of f64, and otherwise f32.
struct Gemm {
  struct Matrix {
    bool is_transposed = false;
    int64_t leading = 0, batch_stride = 0;
    auto operator<=>(const Matrix&) const = default;
  };

  DType dtype = DType::f32;
  int64_t batch = 1, m = 0, n = 0, k = 0;
  /// c is never transposed.
  Matrix a, b, c;
  /// Whether the product is added to c.
  bool accumulates = false;
  bool allows_tf32 = false;
  auto operator<=>(const Gemm&) const = default;
};

/// cuDNN's tensors must start at a multiple of this many bytes.
inline constexpr int64_t dnn_alignment = 16;

/// (x, w, y), as in ops/conv.hpp. One of them is the result, in f32, and the others have `dtype`.
/// All are dense with their channels last, and have two or three spatial axes.
struct Convolution {
  enum class Result : uint8_t { x, w, y };

  Result result = Result::y;
  DType dtype = DType::f32;
  Shape x, w, y;
  Ints strides, dilations, pads_before, pads_after;
  bool allows_tf32 = false;
  auto operator<=>(const Convolution&) const = default;
};

/// Attention on row-major bf16 tensors [batch, heads, rows, features], with no mask or a causal
/// one.
///
///   forward    (q, k, v, y), and statistics f32[batch, heads, queries] if it `keeps` them
///   backward   (q, k, v, y, statistics, dy, dq, dk, dv)
struct FlashAttention {
  enum class Pass : uint8_t { forward, forward_that_keeps, backward };

  Pass pass = Pass::forward;
  Shape q, k, v;
  float scale = 1;
  bool is_causal = false;
  auto operator<=>(const FlashAttention&) const = default;
};

/// A GPU with one stream for kernels. Each failure is an Error.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual int64_t free_bytes() const = 0;
  /// Returns the most shared memory that a block may have.
  virtual int64_t shared_bytes() const = 0;

  // These three use a stream of their own, are complete when they return, and suit any thread.

  /// Returns zeros.
  virtual DeviceMemory allocate(int64_t bytes) = 0;
  /// Copies from the host to the device, or the other way.
  virtual void transfer(const void* from, void* to, int64_t bytes) = 0;
  /// Pins host memory for as long as the result lives.
  virtual std::shared_ptr<void> pin(void* host, int64_t bytes) = 0;

  /// Returns a function for each source. The headers are the same in every call.
  virtual std::vector<CompiledKernel> compile(std::span<const Source* const> sources,
                                              std::span<const Header> headers) = 0;

  // Each returns nothing if its library has no routine whose workspace is within the limit.

  virtual std::optional<Routine> plan(const Gemm& problem, int64_t limit) = 0;
  virtual std::optional<Routine> plan(const Convolution& problem, int64_t limit) = 0;
  virtual std::optional<Routine> plan(const FlashAttention& problem, int64_t limit) = 0;

  /// Makes these launches, which may be of kernels, routines or recordings.
  virtual void run(const std::function<void()>& launches) = 0;
  /// Captures the launches as a CUDA graph, without running them, and returns what launches that.
  virtual std::function<void()> record(const std::function<void()>& launches) = 0;
  /// Waits for the stream, and returns the Status at this address.
  virtual Status wait(const std::byte* status) = 0;
};

/// The plug-in exports a function of this name and type. It takes the library's version, since the
/// two must come from one build.
inline constexpr const char* plug_in_entry = "taut_open_gpu";
using OpenGpu = void(std::string_view version, std::shared_ptr<Gpu>& gpu);

}  // namespace taut::cuda
