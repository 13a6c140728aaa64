// What an exporter did that only another export can undo.

#include <algorithm>
#include <set>

#include "import/onnx_node.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/pytorch.hpp"
#include "import/preparation/repairs.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

class Examination {
 public:
  Examination(onnx::Model& model, const std::vector<InitializerInfo>& initializers)
      : model_(model), editor_(model), signature_(model) {
    for (const InitializerInfo& info : initializers) {
      const bool is_learned = info.role == InitializerInfo::Role::parameter ||
                              info.role == InitializerInfo::Role::frozen;
      if (is_learned) parameters_.insert(info.name);
    }
  }

  Names folded_norms() const {
    Names folded = parameters_where([&](const onnx::Initializer& weight) {
      return weight.name.starts_with("onnx::Conv_") ||
             count_readers(weight.name, Source::Kind::folded_norm) > 0;
    });
    if (!folded.empty() || has_node("BatchNormalization")) return folded;
    // Without the nodes' metadata, only the statistics that have gone show it.
    folded = signature_.names_of(Source::Kind::buffer);
    std::erase_if(folded, [&](const std::string& name) {
      return leaf_of(name) != "running_mean" || !editor_.readers(name).empty();
    });
    return signature_.lost_parameters(model_.graph).empty() ? Names() : folded;
  }

  /// Some versions of dynamo's optimiser name a folded bias after the convolution's input, and so
  /// give two convolutions the same one.
  Names shared_folded_biases() const {
    return parameters_where([&](const onnx::Initializer& bias) {
      const auto is_its_bias = [&](const Reader& reader) {
        return is_op(*reader.node, "Conv") && reader.slot == 2 &&
               bias.name == reader.node->inputs[0] + "_bias";
      };
      return std::ranges::count_if(editor_.readers(bias.name), is_its_bias) > 1;
    });
  }

  Names possibly_merged() const {
    if (signature_.empty()) return {};
    return parameters_where([&](const onnx::Initializer& weight) {
      const auto lacks_metadata = [&](const Reader& reader) {
        return signature_.source_of(*reader.node, reader.slot).kind == Source::Kind::unknown &&
               !is_op(*reader.node, "Shape") && !is_op(*reader.node, "Slice");
      };
      const ReaderList& readers = editor_.readers(weight.name);
      return readers.size() > 1 && std::ranges::any_of(readers, lacks_metadata) &&
             is_uniform(weight.tensor()) && is_optimised();
    });
  }

  /// Those of modules that ran. The others are unused, or further names of tied weights.
  Names lost_parameters() const {
    if (signature_.empty() || !is_optimised()) return {};
    std::set<std::string_view> modules;
    for (const onnx::Node& node : model_.graph.nodes) modules.insert(module_of(node));
    Names lost = signature_.lost_parameters(model_.graph);
    std::erase_if(lost, [&](const std::string& name) {
      const std::string owner(owner_of(name));
      // A head may hold its output layer's bias under a name of its own, with no weight beside it.
      const bool is_alias = leaf_of(name) == "bias" && !owner.empty() &&
                            signature_.kind_of(owner + ".weight") == Source::Kind::unknown;
      return is_alias || std::ranges::none_of(modules, [&](std::string_view module) {
               return lies_in(module, owner);
             });
    });
    return lost;
  }

  Names renamed() const {
    return parameters_where([&](const onnx::Initializer& weight) {
      return signature_.empty() ? weight.name.starts_with("onnx::")
                                : signature_.kind_of(weight.name) == Source::Kind::unknown;
    });
  }

  Names quantised() const {
    Names names;
    for (const onnx::Initializer& weight : model_.graph.initializers) {
      const auto* tensor = std::get_if<Tensor>(&weight.content);
      if (tensor && size_of(tensor->dtype()) == 1 && is_integer(tensor->dtype()) &&
          tensor->shape().size() > 1) {
        names.push_back(weight.name);
      }
    }
    const bool is_quantised = std::ranges::any_of(
        Names{"DequantizeLinear", "MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"},
        [&](const std::string& op) { return has_node(op); });
    return is_quantised ? names : Names();
  }

  Names guarded_softmaxes() const {
    Names names;
    for (const onnx::Node& node : model_.graph.nodes) {
      if (!is_op(node, "Softmax") || node.outputs.empty()) continue;
      const auto tests_it = [](const Reader& reader) { return is_op(*reader.node, "IsNaN"); };
      if (std::ranges::any_of(editor_.readers(node.outputs[0]), tests_it))
        names.push_back(label_of(node));
    }
    return names;
  }

 private:
  Names parameters_where(const std::function<bool(const onnx::Initializer&)>& test) const {
    Names names;
    for (const onnx::Initializer* each : editor_.floats()) {
      if (parameters_.contains(each->name) && test(*each)) names.push_back(each->name);
    }
    return names;
  }

  int64_t count_readers(const std::string& name, Source::Kind kind) const {
    return std::ranges::count_if(editor_.readers(name), [&](const Reader& reader) {
      return signature_.source_of(*reader.node, reader.slot).kind == kind;
    });
  }

  bool has_node(std::string_view op) const {
    return std::ranges::any_of(model_.graph.nodes,
                               [&](const onnx::Node& node) { return is_op(node, op); });
  }

  /// Dynamo's optimiser turns every Constant node into an initializer.
  bool is_optimised() const { return !has_node("Constant"); }

  const onnx::Model& model_;
  ModelEditor editor_;
  Signature signature_;
  std::unordered_set<std::string> parameters_;
};

}  // namespace

std::string export_hint(const onnx::Model& model) {
  const std::string_view dynamo = "optimize=False",
                         script = "do_constant_folding=False and keep_initializers_as_inputs=True";
  const std::string flags = !Signature(model).empty() ? std::string(dynamo)
                            : is_from_torchscript(model)
                                ? std::string(script)
                                : fmt::format("{} (or, with dynamo=False, {})", dynamo, script);
  return fmt::format("\n  hint: export with {}, or use taut.from_torch.", flags);
}

void warn_of_dropout_without_switch(const onnx::Model& model, Findings& findings) {
  Names nodes;
  for (const onnx::Node& node : model.graph.nodes) {
    if (is_op(node, "RandomUniformLike") || is_op(node, "Bernoulli"))
      nodes.push_back(label_of(node));
  }
  if (nodes.empty() || model.producer_name != "pytorch") return;
  findings.warnings.push_back(fmt::format(
      "random masks such as stochastic depth have no switch, and stay on in evaluation and in an "
      "export: {}\n"
      "  hint: load the trained weights into the module, and export that in evaluation mode.",
      quoted_list(nodes)));
}

void add_remaining_findings(onnx::Model& model, const std::vector<InitializerInfo>& initializers,
                            const std::vector<std::string>& guessed, Findings& findings) {
  const Examination file(model, initializers);
  const auto warn = [&](std::string_view what, const Names& names) {
    if (!names.empty())
      findings.warnings.push_back(
          fmt::format("{}: {}{}", what, quoted_list(names), export_hint(model)));
  };
  warn(
      "BatchNorm was folded into the layer before it, or that layer's weights were computed ahead "
      "in some other way, so the model will not train like the original",
      file.folded_norms());
  warn(
      "convolutions share a folded bias, which is a fault of the exporter: even the predictions "
      "may be wrong",
      file.shared_folded_biases());
  const Names lost = file.lost_parameters();
  const std::string beside = lost.empty() ? "" : fmt::format(" such as {}", quoted_list(lost));
  warn(fmt::format("the exporter computed these ahead, from constants or from parameters{}; each "
                   "is trained as a parameter, so freeze any that is none",
                   beside),
       guessed);
  warn(
      "parameters of the module are not in the file, since they were unused or the exporter folded "
      "them away",
      guessed.empty() ? lost : Names());
  warn("each of these may stand for several tensors that were equal, but is trained as one",
       file.possibly_merged());
  warn("the exporter removed the dropout of fused attention",
       attention_without_its_dropout(model.graph));
  if (has_lost_detach(model.graph)) {
    findings.warnings.push_back(
        "the exporter removed a detach(), so gradients pass where the module stops them; "
        "stop_gradient can stop them again" +
        export_hint(model));
  }
  if (const Names names = file.quantised(); !names.empty()) {
    findings.warnings.push_back(fmt::format(
        "quantised weights are not trained: {}\n  hint: start from the model before quantisation.",
        quoted_list(names)));
  }
  if (const Names names = file.renamed(); !names.empty()) {
    findings.lost_names = fmt::format(
        "parameters have lost their names and layout, so globs such as \"*.weight\" miss them: "
        "{}{}",
        quoted_list(names), export_hint(model));
  }
  if (const Names names = file.guarded_softmaxes(); !names.empty()) {
    findings.repairs.push_back(
        fmt::format("attention's NaN guard also guards the gradient: {}", quoted_list(names)));
  }
}

}  // namespace taut
