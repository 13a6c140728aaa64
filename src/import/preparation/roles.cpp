#include "import/preparation/roles.hpp"

#include <algorithm>
#include <cmath>

#include "import/lowering.hpp"
#include "import/onnx_node.hpp"
#include "import/popart.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/pytorch.hpp"

namespace taut {
namespace {

using enum InitializerInfo::Role;

/// Models register these as buffers, under much the same names in every library.
bool is_named_as_buffer(std::string_view name) {
  const std::string_view leaf = leaf_of(name);
  return leaf == "running_mean" || leaf == "running_var" || leaf == "inv_freq" ||
         leaf == "cos_cached" || leaf == "sin_cached" || leaf == "cos_cache" || leaf == "sin_cache";
}

/// Whether it is used as a mask, a norm's missing scale or bias, or a recurrent initial state.
bool is_setting_of_its_op(const Candidate& tensor) {
  const Usage& use = tensor.use;
  if (use.reader && is_op(*use.reader, "Attention")) return use.slot == 3;
  if (!use.reader || !is_made_up(tensor.name)) return false;
  return is_op(*use.reader, "InstanceNormalization") ||
         (is_any_of(*use.reader, {"GRU", "LSTM", "RNN"}) && use.slot >= 5);
}

/// A filter bank that is learned may start out as a Fourier basis.
bool is_kernel_of_a_layer(const Candidate& tensor) {
  return leaf_of(tensor.name) == "weight" &&
         std::ranges::any_of(tensor.graph.final_readers(tensor.name), is_kernel);
}

/// As state, these can be sliced and offloaded, which constants cannot.
bool is_packed_weight(const Candidate& tensor) {
  const std::vector<onnx::Opset>& opsets = tensor.graph.model().opsets;
  // DequantizeLinear has blocks from opset 21 on.
  if (!onnx::opset_version(opsets, "com.microsoft") && onnx::opset_version(opsets) < 21)
    return false;
  return std::ranges::any_of(tensor.graph.final_readers(tensor.name), [](const Reader& reader) {
    const std::string op = qualified_op(*reader.node);
    if (op == "DequantizeLinear") return reader.node->attribute_or<int64_t>("block_size", 0) > 0;
    if (op == "com.microsoft.GatherBlockQuantized") return reader.slot != 1;
    return is_packed_product(op) && 1 <= reader.slot && reader.slot <= 3;
  });
}

/// A small weight that is widened stays a constant, since the compiler then widens it only once. A
/// product does not widen its matrix, so that must be smaller still.
bool is_eight_bit_weight(const Candidate& tensor) {
  const Tensor& value = tensor.value;
  const int64_t most_folded = value.shape().size() == 2 ? 1 << 14 : 1 << 18;
  if ((value.dtype() != DType::i8 && value.dtype() != DType::u8) || value.shape().size() < 2)
    return false;
  return std::ranges::any_of(tensor.graph.final_readers(tensor.name), [&](const Reader& reader) {
    const std::string op = qualified_op(*reader.node);
    if (op == "DequantizeLinear" || op == "Gather")
      return reader.slot == 0 && value.size() > most_folded;
    return reader.slot == 1 &&
           (op == "MatMulInteger" || op == "com.microsoft.DynamicQuantizeMatMul" ||
            op == "com.microsoft.MatMulIntegerToFloat");
  });
}

/// What follows from the tensor's type and its readers alone.
std::optional<Decision> by_use(const Tensor& value, const Usage& use) {
  if (use.kind == Usage::statistic && is_assignment(*use.reader))
    return Decision{statistic, "assigned by " + describe(*use.reader)};
  if (!is_float(value.dtype())) return Decision{constant, "not floating point"};
  if (use.kind == Usage::none) return Decision{constant, "unused"};
  if (use.kind != Usage::statistic) return std::nullopt;
  return Decision{statistic,
                  fmt::format("the running {} of {}", use.slot == 3 ? "mean" : "variance",
                              describe(*use.reader))};
}

Decision by_appearance(const Candidate& tensor, const std::vector<double>& values) {
  const Usage& use = tensor.use;
  if (tensor.value.shape().empty()) return {constant, "a scalar"};
  if (tensor.name.find("Constant_output_") != std::string::npos)
    return {constant, "was a Constant node"};
  if (is_named_as_buffer(tensor.name)) return {buffer, "has the name of a buffer"};
  if (use.kind == Usage::angle && are_falling_frequencies(values))
    return {buffer, "frequencies that only Sin and Cos read"};
  if (is_setting_of_its_op(tensor) && is_two_valued(values))
    return {constant, "a mask or a default"};
  return {parameter, use.reader ? "read by " + describe(*use.reader) : "an output"};
}

}  // namespace

RoleClassifier::RoleClassifier(const ModelEditor& graph, const Provenance& provenance)
    : graph_(graph), provenance_(provenance), uses_(find_uses(graph.model())) {
  for (const auto& exporter : provenance.exporters) exporter->survey(graph);
  for (const std::string& name : find_standardisers(graph)) standardisers_.insert(name);
}

std::optional<Decision> RoleClassifier::ask_exporters(Rule rule, const Candidate& tensor) const {
  for (const auto& exporter : provenance_.exporters) {
    if (std::optional<Decision> decision = (*exporter.*rule)(tensor)) return decision;
  }
  return std::nullopt;
}

std::optional<Decision> RoleClassifier::by_purpose(const Candidate& tensor) const {
  if (provenance_.is_deliberate || tensor.value.shape().empty()) return std::nullopt;
  if (standardisers_.contains(tensor.name)) return Decision{buffer, "scales an input or an output"};
  if (is_mask(tensor.name, tensor.value, graph_)) return Decision{buffer, "a mask"};
  return std::nullopt;
}

Decision RoleClassifier::decide(const std::string& name, const Tensor& value) {
  const Candidate tensor = {name, value, uses_[name], graph_};
  const Usage& use = tensor.use;
  if (is_packed_weight(tensor)) return {buffer, "packed weights, or their scales"};
  if (is_eight_bit_weight(tensor)) return {buffer, "quantised weights"};
  if (const auto decision = by_use(value, use)) return *decision;
  if (const auto decision = ask_exporters(&Exporter::stated_role, tensor)) return *decision;
  if (use.kind != Usage::fixed && !provenance_.is_deliberate && !is_kernel_of_a_layer(tensor) &&
      is_sinusoid_table(value))
    return {buffer, "a table of sines and cosines"};
  if (use.kind == Usage::fixed) {
    return {constant,
            fmt::format("input {} of {} is not learned", use.slot, describe(*use.reader))};
  }
  if (is_from_popart(graph_.model())) return {parameter, "PopART trains every initializer"};
  const std::vector<double> values = first_values(value);
  if (!std::ranges::all_of(values, [](double x) { return std::abs(x) < 1e30; }))
    return {constant, value.shape().empty() ? "a scalar" : "not finite"};
  if (const auto decision = by_purpose(tensor)) return *decision;
  if (const auto decision = ask_exporters(&Exporter::likely_role, tensor)) return *decision;
  return by_appearance(tensor, values);
}

}  // namespace taut
