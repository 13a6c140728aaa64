#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/host_access.hpp"
#include "backend/layout.hpp"
#include "cpu/threads.hpp"

namespace taut::cpu {

struct Epilogue;

/// A node that needs a kernel. None of its operands is empty.
struct Site {
  const Node& node;
  /// The strides that the operands have now.
  const std::vector<Ints>& strides;
  Threads threads;
  /// If the node is the f32 body of a Mixed, this is the type that its operands really have.
  DType operand_dtype = DType::f32;
  /// Whether operand 1 is a fixed weight.
  bool may_pack = false;
  /// It is set if the node is the head of a Fused.
  std::shared_ptr<const Epilogue> epilogue;

  const Shape& shape(size_t operand) const { return node.operands[operand].shape(); }
  const Shape& result_shape(size_t result = 0) const { return node.types[result].shape; }
  bool is_f32() const { return node.operands[0].dtype() == DType::f32; }

  Kernel row_major() const { return row_major_kernel(node); }
};

// One function for each family of primitives. It returns nothing for a node of another family, or
// of an element type that it lacks.
using MaybeKernel = std::optional<Kernel>;
MaybeKernel attention_kernel(const Site& site);
MaybeKernel cast_kernel(const Site& site);
MaybeKernel conv_kernel(const Site& site);
MaybeKernel ctc_kernel(const Site& site);
MaybeKernel dequantize_kernel(const Site& site);
MaybeKernel fused_kernel(const Site& site);
MaybeKernel indexing_kernel(const Site& site);
MaybeKernel integer_matmul_kernel(const Site& site);
MaybeKernel join_kernel(const Site& site);
MaybeKernel lines_kernel(const Site& site);
MaybeKernel map_kernel(const Site& site);
MaybeKernel matmul_kernel(const Site& site);
MaybeKernel mixed_kernel(const Site& site);
MaybeKernel norm_kernel(const Site& site);
MaybeKernel pool_kernel(const Site& site);
MaybeKernel projected_entropy_kernel(const Site& site);
MaybeKernel random_kernel(const Site& site);
MaybeKernel recurrence_kernel(const Site& site);
MaybeKernel reduce_kernel(const Site& site);
MaybeKernel softmax_kernel(const Site& site);

/// Returns the kernel of whichever family above has one.
MaybeKernel find_kernel(const Site& site);
MaybeKernel check_kernel(const Site& site, Status& status);

bool takes_winograd(const Node& node);

// Whether the node's kernel has an EpilogueWriter. `operands` is their type inside a Mixed.
bool takes_epilogue(const Node& node);
bool conv_takes_epilogue(const Node& node, DType operands);
bool matmul_takes_epilogue(const Node& node, DType operands);
bool scatter_takes_epilogue(const Node& node);

/// Whether this processor multiplies numbers of a 16-bit type directly.
bool has_instructions_for(DType narrow);

}  // namespace taut::cpu
