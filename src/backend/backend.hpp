#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// The addresses that one call of a kernel works on.
struct Addresses {
  std::byte* const* operands;
  std::byte* const* results;
  std::byte* scratch;
  /// The number that a check writes to the Status if it fails.
  int64_t check = 0;

  template <class T = float>
  const T* in(size_t index) const {
    return reinterpret_cast<const T*>(operands[index]);
  }
  template <class T = float>
  T* out(size_t index = 0) const {
    return reinterpret_cast<T*>(results[index]);
  }
};

/// A kernel's own layout for its second operand, where that is a fixed weight.
struct Packing {
  /// Packings with equal layouts make the same bytes of the same memory.
  std::string layout;
  int64_t bytes = 0;
  /// Packs the operand, which has the kernel's strides for it, into zeroed memory.
  std::function<void(const std::byte*, std::byte*)> run;
};

/// What a kernel takes on the host, outside the arena.
struct HostBytes {
  /// It holds these for as long as it lives, in tables or in generated code.
  int64_t tables = 0;
  /// It takes these for a moment, while it is made or run.
  int64_t temporary = 0;
  /// The pages of a library's code that it touches, which other kernels share.
  int64_t library = 0;
};

/// How a back end computes one node: what it asks of the planner, and the code.
struct Kernel {
  /// The strides it reads each operand with. An operand that has others is copied first.
  std::vector<Ints> operand_strides;
  /// The strides of the results, which have no gaps.
  std::vector<Ints> result_strides;

  struct InPlace {
    size_t result;
    size_t operand;
  };
  /// Results that may be given the memory of an operand, best first. The planner does so only if
  /// the two have the same type and strides.
  std::vector<InPlace> in_place;

  /// If set, it is run once, and the kernel gets its result in place of that operand.
  std::optional<Packing> packing;

  /// An operand that does not start at a multiple of this many bytes is copied first. It may be at
  /// most a cache line.
  int64_t operand_alignment = 1;
  /// The scratch is aligned to a cache line, and undefined when the kernel starts.
  int64_t scratch_bytes = 0;
  HostBytes host_bytes;
  /// Only matrix products and convolutions count.
  int64_t flops = 0;
  /// Whether it is slow scalar code, which plans report.
  bool is_reference = false;
  /// Whether it writes its results even after a check has failed, as a library's routine does. Such
  /// a kernel is never given state to write.
  bool ignores_gate = false;
  /// Whether it suits only this node's constant operands, so that no other node may share it.
  bool depends_on_values = false;
  /// Holds the op of a CheckIndex, CheckFinite or Abort that reports through the Status.
  std::optional<Op> check;

  /// A host kernel is not launched. The runtime waits for the queue and calls `run` itself, which
  /// must reach its addresses through the back end, and may throw.
  bool runs_on_host = false;
  std::function<void(const Addresses&)> run;

  /// The compiler fills these in for the runtime.
  Types operand_types, result_types;
};

/// Where a back end's fused kernels stop being better than the ops that they replace.
struct FusionLimits {
  int64_t min_attention_queries = 1;
  /// Whether the kernel of ProjectedEntropy should also be used when products are in f16.
  bool has_f16_entropy = true;
  /// A product of at most so many rows becomes a QuantizedMatMul, if its weight is packed.
  int64_t max_quantized_rows = 0;
  /// Without a kernel for IntegerMatMul, it becomes a product in f32.
  bool has_integer_product = false;
};

/// A back end's status buffer, in which a check that fails leaves its number and the bytes of the
/// element that it refused. The host makes the error from those.
struct Status {
  /// It is negative while no check has failed.
  int64_t check = -1;
  int64_t element = 0;
};

/// The memory of a device that has its own. A budget then bounds this, and not the host's.
struct OwnMemory {
  /// What was free when the back end was made.
  int64_t free_bytes = 0;
  /// What the back end takes there beside tensors.
  int64_t overhead_bytes = 0;
};

/// The host may compute with such an address, but reads it only if shares_host_memory is true.
using DeviceMemory = std::shared_ptr<std::byte>;

/// All that the compiler and the runtime know about a device. See docs/architecture.md.
class Backend {
 public:
  virtual ~Backend() = default;

  // These three are complete when they return, and neither wait for the queue nor hold it up. So no
  // queued work may use the same bytes. Several threads may upload and download at once.

  /// Returns zeros, aligned to a cache line.
  virtual DeviceMemory allocate(int64_t bytes) = 0;
  virtual void upload(const void* host, std::byte* device, int64_t bytes) = 0;
  virtual void download(const std::byte* device, void* host, int64_t bytes) = 0;
  virtual bool shares_host_memory() const = 0;
  /// Makes transfers to and from this host memory fast, for as long as the result lives.
  virtual std::shared_ptr<void> pin(void* /*host*/, int64_t /*bytes*/) { return nullptr; }
  virtual std::optional<OwnMemory> own_memory() const { return std::nullopt; }

  // The next three add work to a queue, which runs in order, at any time until `synchronize`
  // returns. Kernels and device memory must live until then. Once a check has set the Status, the
  // rest of the queue is skipped: that is the gate.

  virtual void launch(const Kernel& kernel, const Addresses& at) = 0;
  virtual void copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  /// Repeats the eight bytes of `pattern`.
  virtual void fill(std::byte* to, int64_t bytes, int64_t pattern) = 0;
  /// Tells the device to begin on the queue, since the host is about to wait for something else.
  virtual void start() {}
  /// Waits until the queue is empty, and returns and clears the Status.
  virtual Status synchronize() = 0;
  /// Sets the device up for one run of a program. Kernels are launched only from inside `steps`.
  virtual void execute(const std::function<void()>& steps) = 0;

  /// Returns what the back end itself takes on the host, such as its threads' stacks.
  virtual int64_t host_bytes() const { return 0; }

  virtual FusionLimits fusion_limits() const = 0;
  /// Whether products of this 16-bit type have their own instructions, rather than run in f32.
  virtual bool has_fast_products(DType narrow) const = 0;
  /// Whether the product has a method that needs f32, and saves more than 16 bits would.
  virtual bool is_faster_in_f32(const Node& node) const = 0;

  /// Returns a rough time for a node that is not a view, the same on every machine of a kind.
  virtual double estimate_seconds(const Node& node) = 0;

  /// Whether the node's kernel can hand its first result to a Map block by block, as a Fused does.
  virtual bool takes_epilogue(const Node& node) const = 0;

  /// Returns the kernel for a node that is not a view, whose operands now have these strides. With
  /// `may_pack`, operand 1 is a fixed weight. A kernel whose scratch would be above `scratch_limit`
  /// works less in parallel, as far as that helps.
  virtual Kernel kernel_for(const Node& node, const std::vector<Ints>& operand_strides,
                            bool may_pack, int64_t scratch_limit) = 0;
  /// Returns a kernel that copies one tensor from any strides to dense ones.
  virtual Kernel copy_kernel(const TensorType& type, const Ints& from, const Ints& to) = 0;
};

}  // namespace taut
