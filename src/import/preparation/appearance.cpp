#include "import/preparation/appearance.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/elements.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/name_parts.hpp"

namespace taut {
namespace {

/// A few neighbouring elements along one axis.
using Line = std::vector<double>;

/// Any wave of frequency f obeys x[i - 1] + x[i + 1] = 2 cos(f) x[i], whatever its phase and
/// height. Returns that cosine, if the line obeys the rule.
std::optional<double> cosine_of_wave(const Line& x, double tolerance) {
  double products = 0, squares = 0;
  for (size_t i = 1; i + 1 < x.size(); ++i) {
    products += (x[i - 1] + x[i + 1]) * x[i];
    squares += 2 * x[i] * x[i];
  }
  const double cosine = squares > 0 ? std::clamp(products / squares, -1.0, 1.0) : 1;
  for (size_t i = 1; i + 1 < x.size(); ++i) {
    if (!(std::abs(x[i - 1] + x[i + 1] - 2 * cosine * x[i]) <= tolerance)) return std::nullopt;
  }
  return cosine;
}

bool has_waves_along(const Tensor& tensor, size_t axis) {
  const Shape& shape = tensor.shape();
  const int64_t length = shape[axis], lines = tensor.size() / length;
  // Some tables zero the row of the padding token, which is among the first two.
  const int64_t first = length >= 8 ? 2 : 0, count = std::min<int64_t>(length - first, 8);
  // With fewer equations to spare than this, chance would do.
  if ((count - 3) * lines < 8) return false;
  int64_t stride = 1;
  for (size_t later = axis + 1; later < shape.size(); ++later) stride *= shape[later];

  // The values may have been through 16 bits.
  const double tolerance = tensor.dtype() == DType::bf16 ? 2e-2 : 3e-3;
  double lowest = 1, highest = -1, height = 0;
  // The step is odd so that it meets both the sines and the cosines where they alternate.
  for (int64_t line = 0; line < lines; line += (lines / 64) | 1) {
    Line x(count);
    const int64_t start = (line / stride * length + first) * stride + line % stride;
    for (int64_t i = 0; i < count; ++i) x[i] = Elements(tensor).real(start + i * stride);
    const std::optional<double> cosine = cosine_of_wave(x, tolerance);
    if (!cosine) return false;
    const double size = std::max(std::ranges::max(x), -std::ranges::min(x));
    height = std::max(height, size);
    if (size < 0.25) continue;  // Within the tolerance, a low line fits any frequency.
    lowest = std::min(lowest, *cosine), highest = std::max(highest, *cosine);
  }
  return 0.5 <= height && height <= 2 && highest - lowest > 0.1;
}

/// The value beside zero, if the tensor holds just those two.
std::optional<double> value_beside_zero(const Tensor& tensor) {
  if (!is_two_valued(first_values(tensor))) return std::nullopt;
  bool has_zero = false, has_more = false;
  std::optional<double> other;
  read_in_pieces(bytes_of(tensor), [&](std::string_view piece, int64_t /*offset*/) {
    const Elements values(tensor.dtype(), piece.data());
    for (int64_t i = 0; !has_more && i < std::ssize(piece) / size_of(tensor.dtype()); ++i) {
      const double x = values.real(i);
      has_zero |= x == 0;
      if (x == 0) continue;
      has_more = other && *other != x;
      other = x;
    }
  });
  return has_zero && !has_more ? other : std::nullopt;
}

bool is_positive(const Tensor& tensor) {
  return std::ranges::all_of(first_values(tensor), [](double x) { return x > 0; });
}

}  // namespace

std::vector<double> first_values(const Tensor& tensor) {
  std::vector<double> values(std::min(tensor.size(), 4096 / size_of(tensor.dtype())));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = Elements(tensor).real(i);
  return values;
}

bool is_two_valued(const std::vector<double>& values) {
  std::set<double> seen;
  return std::ranges::all_of(values, [&](double x) {
    seen.insert(x);
    return seen.size() <= 2;
  });
}

bool are_falling_frequencies(const std::vector<double>& values) {
  return values.size() > 1 && values.back() > 0 &&
         std::ranges::adjacent_find(values, std::less_equal()) == values.end();
}

bool is_sinusoid_table(const Tensor& tensor) {
  if (tensor.size() == 0) return false;
  bool found = false;
  for (size_t axis = 0; !found && axis < tensor.shape().size(); ++axis)
    found = has_waves_along(tensor, axis);
  release_pages(bytes_of(tensor));
  return found;
}

bool is_mask(const std::string& name, const Tensor& tensor, const ModelEditor& graph) {
  if (is_per_feature(tensor) || !is_two_valued(first_values(tensor))) return false;
  const std::vector<Reader> readers = graph.final_readers(name);
  const auto is_only_read_by = [&](std::initializer_list<std::string_view> ops) {
    return !readers.empty() && std::ranges::all_of(readers, [&](const Reader& reader) {
      return is_any_of(*reader.node, ops);
    });
  };
  if (is_only_read_by({"Equal", "Mul", "Shape", "Sub"})) return value_beside_zero(tensor) == 1;
  return is_only_read_by({"Add", "Shape"}) && value_beside_zero(tensor).value_or(0) <= -100;
}

bool is_per_feature(const Tensor& tensor) {
  return std::ranges::count_if(tensor.shape(), [](int64_t size) { return size > 1; }) <= 1;
}

std::vector<InputOperand> find_input_operands(const ModelEditor& graph) {
  onnx::Graph& main = graph.model().graph;
  // The tensors that still show an input element by element, each with the last operand on the way.
  std::unordered_map<std::string_view, int64_t> raw;
  for (const onnx::ValueInfo& input : main.inputs) raw[input.name] = -1;
  for (const onnx::Initializer& initializer : main.initializers) raw.erase(initializer.name);

  std::vector<InputOperand> operands;
  std::unordered_set<std::string_view> literals;
  // An operand may be reshaped or cast on its way.
  std::unordered_map<std::string_view, std::string> stored;
  for (const onnx::Initializer* each : graph.floats()) stored[each->name] = each->name;
  for (onnx::Node& node : main.nodes) {
    if (node.outputs.size() != 1) continue;
    const std::string& result = node.outputs[0];
    if (is_op(node, "Constant")) literals.insert(result);
    if (node.inputs.empty()) continue;
    if (only_rearranges(node) || is_any_of(node, {"Gather", "Log", "Pad", "Resize"})) {
      const std::string& x = node.inputs[0];
      if (raw.contains(x)) raw.emplace(result, int64_t{raw.at(x)});
      if (literals.contains(x)) literals.insert(result);
      if (stored.contains(x) && only_rearranges(node))
        stored.emplace(result, std::string(stored.at(x)));
    }
    if (node.inputs.size() != 2 || !is_any_of(node, {"Add", "Div", "Mul", "Sub"})) continue;
    for (const size_t slot : {0, 1}) {
      const std::string &operand = node.inputs[slot], &x = node.inputs[1 - slot];
      if (!raw.contains(x)) continue;
      const int64_t previous = raw.at(x);
      if (literals.contains(operand)) raw[result] = previous;
      if (!stored.contains(operand)) continue;
      raw[result] = std::ssize(operands);
      operands.push_back({stored.at(operand), {&node, slot}, previous});
    }
  }
  return operands;
}

std::vector<std::string> find_standardisers(const ModelEditor& graph) {
  const std::vector<InputOperand> operands = find_input_operands(graph);
  const auto is = [&](const InputOperand& operand, std::string_view op) {
    return is_op(*operand.reader.node, op) && (op == "Mul" || operand.reader.slot == 1) &&
           is_per_feature(*graph.find_float(operand.name));
  };
  // Where the shift and the scale are all that the model has, they are what it learns.
  const bool has_layer = std::ranges::any_of(graph.model().graph.nodes, [](onnx::Node& node) {
    return is_kernel({&node, 1}) || is_any_of(node, {"ConvInteger", "Einsum", "MatMulInteger"});
  });
  std::vector<std::string> names;
  for (const InputOperand& operand : operands) {
    if (!has_layer) break;
    if (has_part(operand.name, "mean") || has_part(operand.name, "std"))
      names.push_back(operand.name);
    const bool scales = is(operand, "Div") || is(operand, "Mul");
    if (scales && operand.previous >= 0 && is(operands[operand.previous], "Sub") &&
        is_positive(*graph.find_float(operand.name)))
      names.insert(names.end(), {operands[operand.previous].name, operand.name});
  }
  return names;
}

}  // namespace taut
