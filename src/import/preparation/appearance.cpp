#include "import/preparation/appearance.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/elements.hpp"
#include "base/pieces.hpp"
#include "base/strides.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/name_parts.hpp"
#include "import/preparation/pytorch.hpp"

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
  // With fewer spare equations than this, random values could fit by chance.
  if ((count - 3) * lines < 8) return false;
  const int64_t stride = row_major_strides(shape)[axis];

  // The values may have been through 16 bits.
  const double tolerance = tensor.dtype() == DType::bf16 ? 2e-2 : 3e-3;
  double lowest = 1, highest = -1, height = 0;
  // The step is odd so that it meets both the sines and the cosines where they alternate.
  for (int64_t line = 0; line < lines; line += (lines / 64) | 1) {
    Line x(count);
    const int64_t start = (line / stride * length + first) * stride + line % stride;
    for (int64_t i = 0; i < count; ++i) {
      prepare_to_read(Elements(tensor).address(start + i * stride));
      x[i] = Elements(tensor).real(start + i * stride);
    }
    const std::optional<double> cosine = cosine_of_wave(x, tolerance);
    if (!cosine) return false;
    const double size = std::max(std::ranges::max(x), -std::ranges::min(x));
    height = std::max(height, size);
    if (size < 0.25) continue;  // Within the tolerance, a low line fits any frequency.
    lowest = std::min(lowest, *cosine), highest = std::max(highest, *cosine);
  }
  return 0.5 <= height && height <= 2 && highest - lowest > 0.1;
}

/// Returns the nonzero value if the tensor holds only that value and zero.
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

/// Only the tensor's own name counts, and not those of the modules around it.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  const auto own = pieces_of(name.substr(name.find_last_of("./") + 1), "_");
  return std::ranges::find_first_of(own, words) != own.end();
}

/// Accepts "pixel_mean", but not "mean_net.pos_embed", "bias_mean" or "log_std".
bool is_named_as_statistic(std::string_view name) {
  return has_word(name,
                  {"max", "mean", "means", "median", "min", "std", "stddev", "stdev", "stds"}) &&
         !has_word(name, {"bias", "log", "weight", "weights"});
}

/// Maps each tensor that is an initializer, perhaps reshaped or cast, to that initializer.
std::unordered_map<std::string_view, std::string> find_stored(const ModelEditor& graph) {
  std::unordered_map<std::string_view, std::string> stored;
  for (const onnx::Initializer* each : graph.floats()) stored[each->name] = each->name;
  for (const onnx::Node& node : graph.model().graph.nodes) {
    if (node.outputs.size() != 1 || node.inputs.empty() || !only_rearranges(node)) continue;
    if (stored.contains(node.inputs[0]))
      stored.emplace(node.outputs[0], std::string(stored.at(node.inputs[0])));
  }
  return stored;
}

bool is_arithmetic(const onnx::Node& node) {
  return node.inputs.size() == 2 && is_any_of(node, {"Add", "Div", "Mul", "Sub"});
}

/// A scale is often learned, but not one that goes with a statistic.
void add_named_scalers(const std::vector<Operand>& operands, std::vector<std::string>& names) {
  const auto add_partner = [&](const std::string& scale, const std::string& shift) {
    if (has_word(scale, {"range", "scale"}) && is_named_as_statistic(shift)) names.push_back(scale);
  };
  for (const Operand& operand : operands) {
    if (is_named_as_statistic(operand.name)) names.push_back(operand.name);
    if (operand.outer < 0) continue;
    add_partner(operand.name, operands[operand.outer].name);
    add_partner(operands[operand.outer].name, operand.name);
  }
}

/// Whether the two compute (x - shift) / scale, or the same with a product.
bool standardise(const Operand& shift, const Operand& scale, const ModelEditor& graph) {
  const auto is = [&](const Operand& operand, std::string_view op) {
    return is_op(*operand.reader.node, op) && (op == "Mul" || operand.reader.slot == 1) &&
           is_per_feature(*graph.find_float(operand.name));
  };
  // Learned layers, such as ActNorm and radial basis functions, are written as a product too.
  const bool may_be_fitted = (is_made_up(shift.name) && is_made_up(scale.name)) ||
                             is_named_as_statistic(shift.name) || is_named_as_statistic(scale.name);
  return is(shift, "Sub") && (is(scale, "Div") || (is(scale, "Mul") && may_be_fitted)) &&
         is_positive(*graph.find_float(scale.name));
}

}  // namespace

std::vector<double> first_values(const Tensor& tensor) {
  std::vector<double> values(std::min(tensor.size(), 4096 / size_of(tensor.dtype())));
  prepare_to_read(tensor.data());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = Elements(tensor).real(i);
  return values;
}

bool are_irregular(std::vector<double> values) {
  // In a longer list, random 16-bit values would repeat as well.
  values.resize(std::min<size_t>(values.size(), 64));
  size_t turns = 0;
  for (size_t i = 2; i < values.size(); ++i)
    turns += (values[i] - values[i - 1]) * (values[i - 1] - values[i - 2]) < 0 ? 1 : 0;
  std::erase_if(values, [](double x) { return std::isnan(x); });
  return 3 * turns > values.size() &&
         2 * std::set(values.begin(), values.end()).size() > values.size();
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

std::vector<Operand> find_input_operands(const ModelEditor& graph) {
  onnx::Graph& main = graph.model().graph;
  // The tensors that still show an input element by element, each with the last operand on the way.
  std::unordered_map<std::string_view, int64_t> raw;
  for (const onnx::ValueInfo& input : main.inputs) raw[input.name] = -1;
  for (const onnx::Initializer& initializer : main.initializers) raw.erase(initializer.name);

  std::vector<Operand> operands;
  std::unordered_set<std::string_view> literals;
  const auto stored = find_stored(graph);
  for (onnx::Node& node : main.nodes) {
    if (node.outputs.size() != 1) continue;
    const std::string& result = node.outputs[0];
    if (is_op(node, "Constant")) literals.insert(result);
    if (node.inputs.empty()) continue;
    if (only_rearranges(node) || is_any_of(node, {"Gather", "Log", "Pad", "Resize"})) {
      const std::string& x = node.inputs[0];
      if (raw.contains(x)) raw.emplace(result, int64_t{raw.at(x)});
      if (literals.contains(x)) literals.insert(result);
    }
    if (!is_arithmetic(node)) continue;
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

std::vector<Operand> find_output_operands(const ModelEditor& graph) {
  onnx::Graph& main = graph.model().graph;
  // The tensors that an output shows element by element, each with the first operand on the way.
  std::unordered_map<std::string_view, int64_t> shown;
  for (const onnx::ValueInfo& output : main.outputs) shown[output.name] = -1;

  std::vector<Operand> operands;
  const auto stored = find_stored(graph);
  for (onnx::Node& node : main.nodes | std::views::reverse) {
    if (node.outputs.size() != 1 || node.inputs.empty() || !shown.contains(node.outputs[0]))
      continue;
    const int64_t outer = shown.at(node.outputs[0]);
    if (only_rearranges(node) || is_op(node, "Exp")) shown.emplace(node.inputs[0], outer);
    if (!is_arithmetic(node)) continue;
    for (const size_t slot : {0, 1}) {
      if (!stored.contains(node.inputs[slot])) continue;
      shown.emplace(node.inputs[1 - slot], std::ssize(operands));
      operands.push_back({stored.at(node.inputs[slot]), {&node, slot}, outer});
    }
  }
  return operands;
}

std::vector<std::string> find_standardisers(const ModelEditor& graph) {
  // Where the shift and the scale are all that the model has, they are what it learns.
  const bool has_layer = std::ranges::any_of(graph.model().graph.nodes, [](onnx::Node& node) {
    return is_kernel({&node, 1}) || is_any_of(node, {"ConvInteger", "Einsum", "MatMulInteger"});
  });
  if (!has_layer) return {};
  std::vector<std::string> names;
  const std::vector<Operand> operands = find_input_operands(graph);
  add_named_scalers(operands, names);
  add_named_scalers(find_output_operands(graph), names);
  for (const Operand& operand : operands) {
    if (operand.outer >= 0 && standardise(operands[operand.outer], operand, graph))
      names.insert(names.end(), {operands[operand.outer].name, operand.name});
  }
  return names;
}

}  // namespace taut
