#include "tune/products.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "import/lowering.hpp"

namespace taut {
namespace {

/// What an axis of a weight is to a product.
enum class AxisRole : uint8_t { stack, input, output };
using AxisRoles = std::vector<AxisRole>;

/// A letter that the result lacks is summed over, and one that another operand has too numbers the
/// matrices. Axes in front of the letters, for which "..." stands, do so as well.
AxisRoles einsum_parts(const onnx::Node& node, size_t slot) {
  std::string equation = node.attribute_or<std::string>("equation", "");
  std::erase_if(equation, [](char c) { return c == ' ' || c == '.'; });
  const std::string operands = equation.substr(0, equation.find("->"));
  size_t first = 0;
  for (size_t i = 0; i < slot; ++i) first = operands.find(',', first) + 1;
  AxisRoles parts;
  for (const char letter : operands.substr(first, operands.find(',', first) - first)) {
    const bool is_shared = std::ranges::count(operands, letter) > 1;
    const bool is_kept = equation.find(letter, operands.size()) != std::string::npos;
    parts.push_back(!is_shared ? AxisRole::output : is_kept ? AxisRole::stack : AxisRole::input);
  }
  return parts;
}

/// Returns the roles of the last axes of a weight, if the node multiplies by it.
std::optional<AxisRoles> parts_for(const Reader& reader, size_t rank) {
  const auto& [node, slot] = reader;
  AxisRoles rows_are_outputs = {AxisRole::output, AxisRole::input};
  const std::string op = qualified_op(*node);
  const bool is_fused = op == "com.microsoft.Attention" || op == "com.microsoft.FusedGemm" ||
                        op == "com.microsoft.FusedMatMul";
  if ((is_fused || is_any_of(*node, {"MatMul", "Gemm"})) && slot < 2) {
    const bool is_flipped = node->attribute_or<int64_t>(slot == 0 ? "transA" : "transB", 0) != 0;
    return (slot == 0) != is_flipped ? rows_are_outputs
                                     : AxisRoles{AxisRole::input, AxisRole::output};
  }
  if (is_any_of(*node, {"LSTM", "GRU", "RNN"}) && (slot == 1 || slot == 2)) return rows_are_outputs;
  if (is_op(*node, "Einsum")) return einsum_parts(*node, slot);
  if (!(node->op_type.starts_with("Conv") || is_op(*node, "DeformConv") ||
        op == "com.microsoft.FusedConv") ||
      slot != 1)
    return std::nullopt;
  AxisRoles parts(rank, AxisRole::input);
  parts[0] = AxisRole::output;
  return parts;
}

/// The last two runs of axes with the same role are each matrix's rows and columns.
Matrices matrices_of(const Shape& shape, const AxisRoles& parts) {
  std::vector<std::pair<AxisRole, int64_t>> runs;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (parts[axis] == AxisRole::stack && shape[axis] == 1) continue;
    if (runs.empty() || runs.back().first != parts[axis]) runs.emplace_back(parts[axis], 1);
    runs.back().second *= shape[axis];
  }
  if (runs.size() < 2) return squarest_matrix(shape);
  const auto [row_part, rows] = runs.end()[-2];
  const auto [column_part, columns] = runs.back();
  if (row_part == AxisRole::stack || column_part == AxisRole::stack) return squarest_matrix(shape);
  const int64_t count = element_count(shape) / (rows * columns);
  return row_part == AxisRole::input ? Matrices{count, rows, columns, true}
                                     : Matrices{count, columns, rows, false};
}

/// Returns the shape after a Reshape, or nothing unless the target fits all of the elements.
std::optional<Shape> reshaped(const Shape& shape, const Tensor& target) {
  if (target.dtype() != DType::i64) return std::nullopt;
  Shape result = to_ints(target);
  int64_t rest = element_count(shape);
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 0 && axis < shape.size()) result[axis] = shape[axis];
    if (result[axis] == -1) continue;
    if (result[axis] <= 0 || rest % result[axis] != 0) return std::nullopt;
    rest /= result[axis];
  }
  const int64_t open = std::ranges::count(result, -1);
  std::ranges::replace(result, -1, rest);
  const bool fits = open == 1 || (open == 0 && rest == 1);
  return fits && !result.empty() ? std::optional(result) : std::nullopt;
}

}  // namespace

/// A tensor that shows the weight, or a part of it.
struct ProductFinder::View {
  std::string name;
  /// A shape for the weight's elements in their own order.
  Shape shape;
  /// The axis of that shape behind each of the tensor's last axes, or -1. They are counted from the
  /// end, since it is in front that models add and remove axes of weights.
  Ints axes;
  /// Whether nothing has been cut off, added or moved, so that a reshape gives another such shape.
  bool is_whole = true;
};

ProductFinder::ProductFinder(const ModelEditor& editor) : editor_(editor), fixed_({""}) {
  note_fixed_tensors(editor.model().graph);
}

void ProductFinder::note_fixed_tensors(const onnx::Graph& graph) {
  for (const onnx::Initializer& initializer : graph.initializers) {
    fixed_.insert(initializer.name);
    if (const auto* value = std::get_if<Tensor>(&initializer.content))
      values_[initializer.name] = value;
  }
  for (const onnx::Node& node : graph.nodes) {
    const auto inner = subgraphs_of(node);
    for (const onnx::Graph* each : inner) note_fixed_tensors(*each);
    const auto is_fixed = [&](const std::string& name) { return fixed_.contains(name); };
    if (is_op(node, "Shape") || (inner.empty() && std::ranges::all_of(node.inputs, is_fixed)))
      fixed_.insert(node.outputs.begin(), node.outputs.end());
    if (const Tensor* value = constant_tensor(node)) values_[node.outputs[0]] = value;
  }
}

bool ProductFinder::is_function(const onnx::Node& node) const {
  return find_definition(editor_.model(), node, opset_of(editor_.model())).function != nullptr;
}

std::optional<ProductFinder::View> ProductFinder::pass_through(const Reader& reader,
                                                               View view) const {
  const onnx::Node& node = *reader.node;
  if (is_any_of(node, {"Identity", "Cast"})) return view;
  if (is_op(node, "Transpose")) {
    Ints order = indices_up_to(std::ssize(view.axes));
    std::ranges::reverse(order);
    order = node.attribute_or("perm", order);
    const int64_t added = std::ssize(order) - std::ssize(view.axes);
    for (int64_t& axis : order)
      axis = added <= axis && axis - added < std::ssize(view.axes) ? view.axes[axis - added] : -1;
    return View{"", view.shape, order, false};
  }
  // A vector that is scaled or reshaped on its way is a gain or a bias.
  if (std::ranges::max(view.shape) == element_count(view.shape)) return std::nullopt;
  if (is_any_of(node, {"Concat", "Mul", "Div"})) {
    view.is_whole &= !is_op(node, "Concat");
    return fixed_.contains(node.outputs[0]) ? std::optional(view) : std::nullopt;
  }
  if (reader.slot != 0) return std::nullopt;
  if (is_any_of(node, {"CastLike", "QuantizeLinear", "DequantizeLinear"})) return view;
  if (is_op(node, "Reshape") && view.is_whole && values_.contains(node.inputs.back())) {
    if (const auto shape = reshaped(view.shape, *values_.at(node.inputs.back())))
      return View{"", *shape, indices_up_to(std::ssize(*shape))};
  }
  if (is_op(node, "Flatten") && view.is_whole && node.attribute_or<int64_t>("axis", 1) == 1)
    return View{"", {view.shape[0], element_count(view.shape) / view.shape[0]}, {0, 1}};
  // Rows that are gathered from a matrix are embeddings, but from a stack they are matrices.
  const bool picks = is_op(node, "Gather") && view.shape.size() > 2;
  view.is_whole = false;
  return picks || is_any_of(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split",
                                   "SplitToSequence", "SequenceAt"})
             ? std::optional(view)
             : std::nullopt;
}

std::optional<Matrices> ProductFinder::find(const std::string& weight, const Shape& shape) const {
  std::vector<View> views = {{weight, shape, indices_up_to(std::ssize(shape))}};
  std::unordered_set<std::string> seen = {weight};
  for (size_t i = 0; i < views.size(); ++i) {
    const View view = views[i];
    for (const Reader& reader : editor_.readers(view.name)) {
      if (reader.node->outputs.empty() || view.axes.empty()) continue;
      if (const std::optional<AxisRoles> last = parts_for(reader, view.axes.size())) {
        AxisRoles parts(view.shape.size(), AxisRole::stack);
        for (int64_t back = 1; back <= std::min(std::ssize(*last), std::ssize(view.axes)); ++back) {
          if (view.axes.end()[-back] >= 0) parts[view.axes.end()[-back]] = last->end()[-back];
        }
        return matrices_of(view.shape, parts);
      }
      std::optional<View> next = pass_through(reader, view);
      if (!next && is_function(*reader.node)) return squarest_matrix(shape);
      for (const std::string& output : reader.node->outputs) {
        if (!next || output.empty() || !seen.insert(output).second) continue;
        next->name = output;
        views.push_back(*next);
      }
    }
  }
  return std::nullopt;
}

Matrices squarest_matrix(const Shape& shape) {
  const int64_t size = element_count(shape);
  int64_t best = shape[0], rows = 1;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    rows *= shape[axis];
    if (rows + size / rows < best + size / best) best = rows;
  }
  return {1, size / best, best};
}

}  // namespace taut
