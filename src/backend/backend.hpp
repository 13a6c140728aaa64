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
  /// From the operand, which has the kernel's strides for it, to zeroed memory.
  std::function<void(const std::byte*, std::byte*)> run;
};

/// How a back end computes one node: what it asks of the planner, and the code.
struct Kernel {
  /// The strides it reads each operand with. An operand that has others is copied first.
  std::vector<Ints> operand_strides;
  /// Without gaps.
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

  /// Aligned to a cache line, and undefined when the kernel starts.
  int64_t scratch_bytes = 0;
  /// In matrix products and convolutions.
  int64_t flops = 0;
  bool is_reference = false;

  std::function<void(const Addresses&)> run;

  /// For profiles. The runtime fills them in.
  Types operand_types, result_types;
};

/// Where a back end's fused kernels stop being better than the ops that they replace.
struct FusionLimits {
  int64_t min_attention_queries = 1;
  /// Whether the kernel of ProjectedEntropy should also be used when products are in f16.
  bool has_f16_entropy = true;
};

using DeviceMemory = std::shared_ptr<std::byte>;

/// All that the compiler and the executor know about a device.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Zeros, aligned to a cache line.
  virtual DeviceMemory allocate(int64_t bytes) = 0;
  virtual void upload(const void* host, std::byte* device, int64_t bytes) = 0;
  virtual void download(const std::byte* device, void* host, int64_t bytes) = 0;
  virtual void copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  /// The memory as a tensor, for as long as no program runs. It is no copy if the host can read it.
  virtual Tensor view(const DeviceMemory& memory, const TensorType& type) = 0;

  virtual FusionLimits fusion_limits() const = 0;
  /// Whether products of this 16-bit type have their own instructions, rather than run in f32.
  virtual bool has_fast_products(DType narrow) const = 0;
  /// Whether the product has a method that needs f32, and saves more than 16 bits would.
  virtual bool is_faster_in_f32(const Node& node) const = 0;

  /// A rough time for a node that is not a view, the same on every machine of a kind.
  virtual double estimate_seconds(const Node& node) = 0;

  /// Whether the node's kernel can hand its first result to a Map block by block, as a Fused does.
  virtual bool takes_epilogue(const Node& node) const = 0;

  /// The kernel for a node that is not a view, whose operands now lie with these strides. With
  /// `may_pack`, operand 1 is a fixed weight.
  virtual Kernel kernel_for(const Node& node, const std::vector<Ints>& operand_strides,
                            bool may_pack) = 0;
  /// A kernel that copies one tensor from any strides to dense ones.
  virtual Kernel copy_kernel(const TensorType& type, const Ints& from, const Ints& to) = 0;

  /// Kernels are run only from inside `steps`, for which this sets the device up.
  virtual void execute(const std::function<void()>& steps) = 0;
};

}  // namespace taut
