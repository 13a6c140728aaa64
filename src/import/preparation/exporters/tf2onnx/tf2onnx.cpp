#include "import/preparation/exporters/tf2onnx/tf2onnx.hpp"

#include <algorithm>
#include <array>

#include "import/onnx_node.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/exporters/ties.hpp"
#include "import/preparation/name_parts.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace tf2onnx {
namespace {

std::string_view stem_of(std::string_view part) { return without_number(part).value_or(part); }

std::string_view scope_of(std::string_view name) {
  const size_t end = name.rfind('/');
  return name.substr(0, end == std::string_view::npos ? 0 : end);
}

}  // namespace

std::string_view layer_of(const onnx::Node& node) {
  // Some of TensorFlow's functions open a scope of their own.
  constexpr std::array functions = {"Tensordot", "batchnorm", "moments"};
  const std::string_view scope = scope_of(node.name);
  return std::ranges::count(functions, stem_of(last_part(scope))) > 0 ? scope_of(scope) : scope;
}

std::string_view last_part(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  return name.substr(0, name.find(':'));
}

bool is_variable(std::string_view name) {
  return has_part(name, "ReadVariableOp") || last_part(name) == "read";
}

// An operand that is written out in the code is named after the argument that takes it.
bool is_literal(std::string_view name) {
  constexpr std::array arguments = {"Const", "e", "ones", "t", "x", "y", "zeros"};
  if (name.starts_with("ConstantFolding/") && last_part(name).ends_with("_recip")) return true;
  const std::string_view part = stem_of(last_part(name));
  // A variable of TensorFlow 1 may be called "dense/bias", but not "BiasAdd/bias".
  if (part == "bias") return stem_of(last_part(scope_of(name))) == "BiasAdd";
  if (part == "b") return stem_of(last_part(scope_of(name))) == "MatMul";
  return std::ranges::count(arguments, part) > 0;
}

namespace {

using enum InitializerInfo::Role;

class Tf2onnx : public Exporter {
 public:
  void restore_weights(onnx::Model& model, Findings& findings) override {
    split_merged(model, decisions_, findings);
    restore_dropped_weights(model, findings);
    unfold_batch_norms(model, decisions_, findings);
    fix_second_biases(model, findings);
    tie_copies(model, findings);
  }

  /// Keras's Normalization and Rescaling come before any variable is read. Their operands are often
  /// folded into each other, and then have the name of an op.
  void survey(const ModelEditor& graph) override {
    std::vector<bool> is_fixed;
    for (const auto& [name, reader, outer] : find_input_operands(graph)) {
      const Tensor& value = *graph.find_float(name);
      const auto known = decisions_.find(name);
      const bool is_learned =
          known != decisions_.end() ? known->second.role == parameter : is_variable(name);
      const bool scales = is_per_feature(value) || has_part(reader.node->name, "normalization");
      is_fixed.push_back(!is_learned && scales && (outer < 0 || is_fixed[outer]));
      if (is_fixed.back() && !value.shape().empty())
        decisions_.emplace(name, Decision{buffer, "scales an input"});
    }
    // This is the last op in the deviation of an inverted Normalization, whatever the layer's name.
    for (const Operand& operand : find_output_operands(graph)) {
      if (last_part(operand.name) == "Maximum" && !graph.find_float(operand.name)->shape().empty())
        decisions_.emplace(operand.name, Decision{buffer, "scales an output"});
    }
  }

  std::optional<Decision> stated_role(const Candidate& tensor) const override {
    if (tensor.use.kind == Usage::fixed) return std::nullopt;
    if (decisions_.contains(tensor.name)) return decisions_.at(tensor.name);
    if (is_variable(tensor.name)) return Decision{parameter, "a variable of the model"};
    return std::nullopt;
  }

  std::optional<Decision> likely_role(const Candidate& tensor) const override {
    if (tensor.value.shape().empty()) return std::nullopt;
    if (is_literal(tensor.name)) return Decision{buffer, "an array in the model's code"};
    // Keras numbers its layers, and Keras 3 their calls as well.
    const std::string_view layer = stem_of(stem_of(last_part(scope_of(tensor.name))));
    if (layer == "normalization" || layer == "rescaling")
      return Decision{buffer, "belongs to a Normalization or a Rescaling"};
    const Usage& use = tensor.use;
    if (use.reader && is_any_of(*use.reader, {"GRU", "LSTM", "RNN"}) && use.slot >= 5 &&
        use.slot <= 6 && is_uniform(tensor.value))
      return Decision{constant, "the first state of a recurrent layer"};
    return std::nullopt;
  }

  void examine(const ModelEditor& graph, const NameSet& parameters,
               Findings& findings) const override {
    findings.add_note(norm_folded, parameters_where(graph, parameters, [](const std::string& name) {
                        return has_part(name, "_fused_bn") || last_part(name) == "merged_input";
                      }));
  }

 private:
  Decisions decisions_;
};

}  // namespace
}  // namespace tf2onnx

std::unique_ptr<Exporter> tf2onnx_rules() { return std::make_unique<tf2onnx::Tf2onnx>(); }

}  // namespace taut
