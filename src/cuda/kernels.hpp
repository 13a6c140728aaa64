#pragma once

#include "cuda/loops.hpp"

namespace taut::cuda {

// One function for each family of primitives. It returns false for a node of another family.
bool build_attention(const Node& node, KernelBuilder& builder);
bool build_check(const Node& node, KernelBuilder& builder);
bool build_convolution(const Node& node, KernelBuilder& builder);
bool build_indexing(const Node& node, KernelBuilder& builder);
bool build_join(const Node& node, KernelBuilder& builder);
bool build_map(const Node& node, KernelBuilder& builder);
bool build_matmul(const Node& node, KernelBuilder& builder);
bool build_narrow_map(const Node& node, KernelBuilder& builder);
bool build_norm(const Node& node, KernelBuilder& builder);
bool build_pool(const Node& node, KernelBuilder& builder);
bool build_projected_entropy(const Node& node, KernelBuilder& builder);
bool build_random(const Node& node, KernelBuilder& builder);
bool build_recurrence(const Node& node, KernelBuilder& builder);
bool build_reduction(const Node& node, KernelBuilder& builder);
bool build_scan(const Node& node, KernelBuilder& builder);
bool build_softmax(const Node& node, KernelBuilder& builder);

/// Returns false, and adds nothing, unless cuDNN can run this form of attention.
bool build_flash_attention(const Node& node, KernelBuilder& builder);

/// Writes out the body of a Map for one element, and returns its results.
Texts inline_body(Code& code, const Graph& body, const Texts& arguments);
/// Adds a launch that runs the body of a Map on arrays of one shape.
void add_map(KernelBuilder& builder, const Graph& body, const Arrays& operands,
             const Arrays& results);
/// Returns a reducer that adds up each result of a body into a scalar. It lacks its term.
Reducer sums_into(const Arrays& results);

/// Adds y = a b, or y += a b, for stacks of matrices.
void add_product(KernelBuilder& builder, const Array& a, const Array& b, const Array& y,
                 bool accumulates = false);
/// Returns the operand, which it asks to be copied first if cuBLAS cannot read it as it lies.
Array matrix_operand(KernelBuilder& builder, size_t index);

/// Returns the op itself, or the one inside a Mixed.
Op unmixed(const Op& op);

}  // namespace taut::cuda
