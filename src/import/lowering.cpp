#include "import/lowering.hpp"

#include <algorithm>
#include <unordered_map>

#include "import/custom_ops.hpp"
#include "import/sequence.hpp"
#include "ops/elementwise.hpp"
#include "taut/experimental.hpp"

namespace taut {
namespace {

struct TableRow {
  const Lowering* row;
  std::string_view family;
};
using Table = std::unordered_multimap<std::string_view, TableRow>;

Table make_table() {
  const std::pair<Lowerings, std::string_view> families[] = {
      {arithmetic_ops, "Arithmetic and logic"},
      {activation_ops, "Activations"},
      {linear_algebra_ops, "Linear algebra"},
      {shape_ops, "Constants and shapes"},
      {indexing_ops, "Slicing and joining"},
      {dynamic_slice_ops, "Slices at given offsets"},
      {gather_scatter_ops, "Gathers and scatters"},
      {selection_ops, "Selection by value"},
      {reduction_ops, "Reductions and losses"},
      {window_ops, "Convolutions and pools"},
      {resize_ops, "Resizing"},
      {sampling_ops, "Sampling"},
      {spline_ops, "Splines"},
      {normalization_ops, "Norms"},
      {attention_ops, "Attention"},
      {recurrent_ops, "Recurrent"},
      {signal_ops, "Signals"},
      {quantization_ops, "Quantisation"},
      {ctc_ops, "CTC"},
      {random_ops, "Random"},
      {sequence_ops, "Sequences and optional values"},
      {control_flow_ops, "Control flow"},
      {effect_ops, "Effects"},
      {classical_model_ops, "Scalers and linear models"},
      {onnxruntime_attention_ops, "Attention"},
      {group_query_attention_ops, "Attention"},
      {onnxruntime_fusion_ops, "Fused layers"},
      {expert_ops, "Fused layers"},
      {onnxruntime_integer_ops, "Quantisation"},
      {packed_weight_ops, "Quantisation"},
  };
  Table table;
  for (const auto& [rows, family] : families) {
    for (const Lowering& row : rows) table.emplace(row.op, TableRow{&row, family});
  }
  return table;
}

const Table& rows_by_op() {
  static const Table table = make_table();
  return table;
}

}  // namespace

Values Lowering::apply_to(const onnx::Node& node, Values inputs, const Scope& scope,
                          int64_t opset) const {
  const Value first = inputs.empty() ? Value() : inputs[0];
  for (Value& x : inputs) x = in_f32 && x && is_tensor(x) ? widen(x) : x;
  const OnnxNode view(node, inputs, scope, opset);
  Values results = lower(view);
  view.require_all_read();
  if (!first || first == inputs[0]) return results;
  for (Value& y : results) y = y && y.dtype() == DType::f32 ? cast(y, first.dtype()) : y;
  return results;
}

std::string qualified_op(const onnx::Node& node) {
  return onnx::is_default_domain(node.domain) ? node.op_type : node.domain + "." + node.op_type;
}

const Lowering* find_lowering(std::string_view op, int64_t opset) {
  const Lowering* newest = nullptr;
  for (auto [entry, end] = rows_by_op().equal_range(op); entry != end; ++entry) {
    const Lowering& row = *entry->second.row;
    if (row.since_opset <= opset && (!newest || row.since_opset > newest->since_opset))
      newest = &row;
  }
  return newest;
}

std::vector<experimental::SupportedOp> experimental::supported_ops() {
  std::vector<SupportedOp> ops;
  for (const auto& [op, entry] : rows_by_op()) {
    if (find_lowering(op, entry.row->since_opset - 1)) continue;
    ops.push_back({std::string(op), std::string(entry.family), entry.row->since_opset});
  }
  std::ranges::sort(ops, {}, &SupportedOp::name);
  return ops;
}

OpDefinition find_definition(const onnx::Model& model, const onnx::Node& node, int64_t opset) {
  if (const Lowering* lowering = find_lowering(qualified_op(node), opset)) return {lowering};
  const bool is_standard = onnx::is_default_domain(node.domain);
  for (const onnx::Function& function : model.functions) {
    const bool in_domain =
        is_standard ? onnx::is_default_domain(function.domain) : function.domain == node.domain;
    if (in_domain && function.name == node.op_type && function.overload == node.overload) {
      return {.function = &function};
    }
  }
  return {is_standard ? nullptr : find_custom_lowering(qualified_op(node))};
}

int64_t opset_of(const onnx::Model& model, const onnx::Function* function) {
  const int64_t outer = onnx::opset_version(model.opsets).value_or(0);
  return function ? onnx::opset_version(function->opsets).value_or(outer) : outer;
}

}  // namespace taut
