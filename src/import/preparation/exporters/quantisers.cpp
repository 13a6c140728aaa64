// onnxruntime's quantisers, and any other that stores weights as small integers. A scale is often
// smaller than one step of an optimizer, and it stands for a whole row of weights.

#include <algorithm>
#include <unordered_map>

#include "import/lowering.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/exporters/exporter.hpp"

namespace taut {
namespace {

/// Flags and masks are stored as bytes too.
bool holds_levels(const onnx::Initializer& initializer) {
  const auto* tensor = std::get_if<Tensor>(&initializer.content);
  if (!tensor || !is_integer(tensor->dtype()) || size_of(tensor->dtype()) > 1) return false;
  return std::ranges::any_of(first_values(*tensor), [](double x) { return x != 0 && x != 1; });
}

/// Follows integers from where they are stored or summed to where they get their scale back.
class ScaleFinder {
 public:
  explicit ScaleFinder(const ModelEditor& graph) {
    for (const onnx::Initializer& each : graph.model().graph.initializers) {
      if (holds_levels(each)) levels_.insert(each.name);
      if (graph.find_float(each.name)) factors_[each.name] = {each.name};
    }
    for_each_graph(graph.model().graph, [&](const onnx::Graph& each) {
      for (const onnx::Node& node : each.nodes) {
        if (!node.outputs.empty()) follow(node);
      }
    });
  }

  std::unordered_map<std::string, std::string_view> found;

 private:
  void follow(const onnx::Node& node) {
    const std::string& result = node.outputs[0];
    if (is_op(node, "Constant")) factors_[result] = {};
    if (is_op(node, "DynamicQuantizeLinear") && node.outputs.size() > 1)
      factors_[node.outputs[1]] = {};
    if (is_any_of(node, {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QuantizeLinear",
                         "Unpack"}))
      levels_.insert(result);
    if (node.inputs.empty()) return;

    const std::string &a = node.inputs[0], &b = node.inputs.back();
    if (only_rearranges(node) || is_any_of(node, {"Gather", "Reciprocal"})) {
      if (levels_.contains(a)) levels_.insert(result);
      if (factors_.contains(a)) factors_[result] = Names(factors_.at(a));
    } else if (is_op(node, "MatMul") && levels_.contains(b)) {
      levels_.insert(result);
    } else if (is_op(node, "Sub") && levels_.contains(a)) {
      mark(b, "the zero point of quantised values");
      levels_.insert(result);
    } else if (is_any_of(node, {"Div", "Mul"})) {
      if (levels_.contains(a)) mark(b, "the scale of quantised values");
      if (levels_.contains(b)) mark(a, "the scale of quantised values");
      if (!factors_.contains(a) || !factors_.contains(b)) return;
      // A scale is the product of a few tensors at most.
      Names both = factors_.at(a);
      both.insert(both.end(), factors_.at(b).begin(), factors_.at(b).end());
      if (both.size() <= 8) factors_[result] = std::move(both);
    }
  }

  void mark(const std::string& operand, std::string_view what) {
    if (!factors_.contains(operand)) return;
    for (const std::string& name : factors_.at(operand)) found.emplace(name, what);
  }

  NameSet levels_;
  /// For each tensor that is a product of scales alone, the initializers among those.
  std::unordered_map<std::string, Names> factors_;
};

class Quantiser : public Exporter {
 public:
  void survey(const ModelEditor& graph) override {
    scales_ = ScaleFinder(graph).found;
    // onnxruntime's names also give away the scales of its own fused ops.
    for (const onnx::Initializer& each : graph.model().graph.initializers) {
      constexpr std::string_view ending = "_quantized";
      if (!each.name.ends_with(ending)) continue;
      const std::string stem = each.name.substr(0, each.name.size() - ending.size());
      scales_.emplace(stem + "_scale", "the scale of quantised values");
    }
  }

  std::optional<Decision> stated_role(const Candidate& tensor) const override {
    if (!scales_.contains(tensor.name) || tensor.use.kind == Usage::fixed) return std::nullopt;
    return Decision{InitializerInfo::Role::buffer, std::string(scales_.at(tensor.name))};
  }

  void examine(const ModelEditor& graph, const NameSet& /*parameters*/,
               Findings& findings) const override {
    const onnx::Graph& main = graph.model().graph;
    const bool computes_with_them =
        !scales_.empty() || std::ranges::any_of(main.nodes, [](const onnx::Node& node) {
          return is_packed_product(qualified_op(node)) ||
                 is_any_of(node, {"ConvInteger", "DequantizeLinear", "MatMulInteger", "QLinearConv",
                                  "QLinearMatMul"});
        });
    Names weights;
    for (const onnx::Initializer& each : main.initializers) {
      if (holds_levels(each) && each.tensor().shape().size() > 1) weights.push_back(each.name);
    }
    if (!computes_with_them || weights.empty()) return;
    findings.warnings.push_back(fmt::format(
        "quantised weights are not trained: \"{}\"{}; to train them, start from the model before "
        "quantisation",
        weights[0], weights.size() > 1 ? fmt::format(" and {} more", weights.size() - 1) : ""));
  }

 private:
  /// Maps each scale and zero point to a description of it.
  std::unordered_map<std::string, std::string_view> scales_;
};

}  // namespace

std::unique_ptr<Exporter> quantiser_rules() { return std::make_unique<Quantiser>(); }

}  // namespace taut
