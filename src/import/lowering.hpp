#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "import/onnx_node.hpp"

// The table of ONNX ops. To add one, write a function and a row in the file of its family, in
// lowerings/. Shapes and gradients follow from the primitives.

namespace taut {

struct Lowering {
  /// The op type, which is "domain.Op" outside the default domain.
  std::string_view op;
  /// The row holds from this opset until that of the op's next row.
  int64_t since_opset = 1;
  /// Returns the outputs in order. It may leave off, or leave null, those that are not wanted.
  Values (*lower)(const OnnxNode&) = nullptr;
  /// How many of the first inputs can be parameters. The others have no gradient, or act as
  /// attributes.
  size_t learnable_inputs = SIZE_MAX;
  /// The same for single inputs among those, from `input_set`.
  uint32_t fixed_inputs = 0;
  /// If set, the lowering sees 16-bit inputs as f32, which avoids repeated rounding and accepts a
  /// mix of types. If the first input has 16 bits, the f32 results are rounded to its type.
  bool in_f32 = false;
  /// If set, an initializer of 4-bit or 2-bit integers arrives as its bytes; see PackedCodes.
  bool takes_packed_integers = false;

  bool is_learnable(size_t input) const {
    return input < learnable_inputs && (input >= 32 || (fixed_inputs >> input & 1) == 0);
  }

  /// Lowers a node, and throws if it has an input or an attribute that the op lacks.
  Values apply_to(const onnx::Node& node, Values inputs, const Scope& scope, int64_t opset) const;
};

constexpr uint32_t input_set(std::initializer_list<int> inputs) {
  uint32_t bits = 0;
  for (const int input : inputs) bits |= 1U << input;
  return bits;
}

using Lowerings = std::span<const Lowering>;

extern const Lowerings activation_ops;
extern const Lowerings arithmetic_ops;
extern const Lowerings attention_ops;
extern const Lowerings classical_model_ops;
extern const Lowerings control_flow_ops;
extern const Lowerings ctc_ops;
extern const Lowerings dynamic_slice_ops;
extern const Lowerings effect_ops;
extern const Lowerings expert_ops;
extern const Lowerings gather_scatter_ops;
extern const Lowerings group_query_attention_ops;
extern const Lowerings indexing_ops;
extern const Lowerings linear_algebra_ops;
extern const Lowerings normalization_ops;
extern const Lowerings onnxruntime_attention_ops;
extern const Lowerings onnxruntime_fusion_ops;
extern const Lowerings onnxruntime_integer_ops;
extern const Lowerings packed_weight_ops;
extern const Lowerings quantization_ops;
extern const Lowerings random_ops;
extern const Lowerings recurrent_ops;
extern const Lowerings reduction_ops;
extern const Lowerings resize_ops;
extern const Lowerings sampling_ops;
extern const Lowerings selection_ops;
extern const Lowerings sequence_ops;
extern const Lowerings shape_ops;
extern const Lowerings signal_ops;
extern const Lowerings spline_ops;
extern const Lowerings window_ops;

/// Returns the node's op type in the form of Lowering::op.
std::string qualified_op(const onnx::Node& node);

/// Whether the op multiplies its input 0 by a matrix [K, N] that its input 1 holds in bytes.
inline bool is_packed_product(std::string_view op) {
  return op == "com.microsoft.MatMulNBits" || op == "com.microsoft.MatMulBnb4";
}

/// Returns the table's row for an op, or null.
const Lowering* find_lowering(std::string_view op, int64_t opset);

/// How deep calls of functions may nest, since each level takes some of the stack.
inline constexpr int max_call_depth = 200;

/// Says how a node is imported. At most one member is set, and neither if Taut lacks the op.
struct OpDefinition {
  const Lowering* lowering = nullptr;
  const onnx::Function* function = nullptr;
};

/// `opset` is the version of the default domain where the node stands.
OpDefinition find_definition(const onnx::Model& model, const onnx::Node& node, int64_t opset);

/// The version of the default domain in the main graph, or in the body of a function.
int64_t opset_of(const onnx::Model& model, const onnx::Function* function = nullptr);

/// The graphs in a node's attributes. `Node` is onnx::Node, const or not.
template <class Node>
auto subgraphs_of(Node& node) {
  std::vector<decltype(std::get_if<onnx::Graph>(&node.attributes[0].value))> graphs;
  for (auto& attribute : node.attributes) {
    if (auto* graph = std::get_if<onnx::Graph>(&attribute.value)) graphs.push_back(graph);
  }
  return graphs;
}

}  // namespace taut
