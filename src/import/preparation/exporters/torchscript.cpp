// PyTorch's older exporter, which torch.onnx.export uses with dynamo=False. It leaves only names: a
// node is called after its module, and a folded tensor after the op that reads it.

#include <algorithm>
#include <array>
#include <unordered_map>

#include "import/onnx_node.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/name_parts.hpp"
#include "import/preparation/pytorch.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

using enum InitializerInfo::Role;

bool is_folded(std::string_view name) { return name.starts_with("onnx::"); }

/// "layer1.0.conv1." for a node "/layer1/layer1.0/conv1/Conv". Nothing if its name holds no path.
std::optional<std::string> module_path(const onnx::Node& node) {
  if (!node.name.starts_with('/')) return std::nullopt;
  const std::vector<std::string_view> scopes = pieces_of(node.name, "/");
  std::string path;
  for (size_t i = 1; i + 1 < scopes.size(); ++i) {
    // The member of a list repeats the list's name.
    if (i + 2 < scopes.size() && scopes[i + 1] != scopes[i] && lies_in(scopes[i + 1], scopes[i]))
      continue;
    path.append(scopes[i]).append(".");
  }
  return path;
}

/// What PyTorch's layers call the parameter that this input was made from.
Names usual_leaves(const Reader& reader) {
  if (is_any_of(*reader.node, {"GRU", "LSTM", "RNN"})) {
    if (reader.slot == 3) return {"bias_ih", "bias_hh"};
    return {reader.slot == 1 ? "weight_ih" : "weight_hh"};
  }
  return {reader.slot == 2 || is_op(*reader.node, "Add") ? "bias" : "weight"};
}

/// Tensors with equal values are stored once, and the others become an Identity of that one.
class MergedWeightSplitter {
 public:
  MergedWeightSplitter(onnx::Model& model, Findings& findings)
      : editor_(model), findings_(findings) {
    for (const onnx::Node& node : model.graph.nodes) {
      if (!is_op(node, "Identity") || node.inputs.size() != 1 || node.outputs.size() != 1) continue;
      const std::string &kept = stored_name(node.inputs[0]), &name = node.outputs[0];
      const Tensor* value = editor_.find_float(kept);
      if (!value || editor_.is_output(name)) continue;
      merged_.push_back(name);
      stored_.emplace(name, kept);
      has_copied_layers_ |= !is_made_up(name) && !is_uniform(*value);
    }
  }

  void run() && {
    Names split, doubtful;
    for (const std::string& name : merged_) {
      const std::string& kept = stored_.at(name);
      const Relation relation = relation_of(name, kept);
      if (relation == Relation::one_weight) continue;
      if (relation == Relation::unknown) doubtful.insert(doubtful.end(), {kept, name});
      editor_.remove_node(name);
      editor_.add_initializer(name, *editor_.find_float(kept));
      findings_.remarks[name] = fmt::format("was merged with \"{}\"", kept);
      split.push_back(name);
    }
    std::move(editor_).finish();
    findings_.add_repair(apart_again, split);
    findings_.add_fault(
        "different layers have equal weights, and the file does not show whether they were tied",
        doubtful,
        "export with do_constant_folding=False and keep_initializers_as_inputs=True, or use "
        "taut.from_torch; repair=False or --no-repair trains them as tied");
  }

 private:
  enum class Relation : uint8_t { one_weight, two_weights, unknown };

  std::string stored_name(const std::string& name) const {
    return stored_.contains(name) ? stored_.at(name) : name;
  }

  /// A tie between named tensors is never written as an Identity. But each use of a folded weight
  /// gets a copy, and those are merged like any equal tensors.
  Relation relation_of(const std::string& name, const std::string& kept) const {
    using enum Relation;
    const ReaderList &own = editor_.readers(name), &others = editor_.readers(kept);
    if (!is_made_up(kept) || !is_made_up(name) || own.empty()) return two_weights;
    const auto is_twin = [&](const Reader& other) {
      return is_later_call(*own[0].node, *other.node);
    };
    if (std::ranges::any_of(others, is_twin)) return one_weight;
    if (is_uniform(*editor_.find_float(kept))) return two_weights;

    // A deep copy of a layer has a bias of its own with the same values.
    const std::string bias = bias_after(own[0]);
    for (const Reader& other : others) {
      const std::string other_bias = bias_after(other);
      if (bias.empty() || other_bias.empty()) continue;
      if (bias == other_bias || stored_name(bias) != stored_name(other_bias)) return one_weight;
    }
    if (has_copied_layers_) return two_weights;
    if (std::ranges::any_of(editor_.final_readers(name), is_kernel)) return unknown;
    // A copied layer would show in its kernels. So this is one tensor that several layers read,
    // unless a rule gave each layer the same start, as in a state space model.
    return are_irregular(first_values(*editor_.find_float(kept))) ? one_weight : two_weights;
  }

  /// The bias of the Linear layer that has this weight, or "".
  std::string bias_after(const Reader& weight) const {
    if (!is_op(*weight.node, "MatMul") || weight.node->outputs.empty()) return "";
    for (const Reader& reader : editor_.readers(weight.node->outputs[0])) {
      const std::string& operand = other_operand(reader);
      if (is_op(*reader.node, "Add") && editor_.find_float(stored_name(operand))) return operand;
    }
    return "";
  }

  ModelEditor editor_;
  Findings& findings_;
  Names merged_;
  /// Maps each name in `merged_` to the initializer that holds its values.
  std::unordered_map<std::string, std::string> stored_;
  /// Whether some named weights are equal by more than chance.
  bool has_copied_layers_ = false;
};

class TorchScript : public Exporter {
 public:
  void restore_weights(onnx::Model& model, Findings& findings) override {
    MergedWeightSplitter(model, findings).run();
  }

  /// Constants stay in nodes, so a scalar with a name is the module's own. Optimisers that run
  /// afterwards turn those nodes into initializers, and onnxruntime's pools the equal ones.
  std::optional<Decision> likely_role(const Candidate& tensor) const override {
    if (has_part(tensor.name, "/Constant_") || tensor.name.starts_with("ortshared_"))
      return Decision{constant, "was a Constant node"};
    if (tensor.value.shape().empty() && !is_made_up(tensor.name))
      return Decision{parameter, "a scalar with a name from the module"};
    return std::nullopt;
  }

  std::optional<Names> former_names(const ModelEditor& graph,
                                    const std::string& weight) const override {
    if (!is_folded(weight)) return std::nullopt;
    Names names;
    for (const Reader& reader : graph.final_readers(weight)) {
      const std::optional<std::string> path = module_path(*reader.node);
      if (!path) continue;
      for (const std::string& leaf : usual_leaves(reader)) names.push_back(*path + leaf);
    }
    return names;
  }

  void examine(const ModelEditor& graph, const NameSet& parameters,
               Findings& findings) const override {
    findings.add_note(norm_folded, parameters_where(graph, parameters, [](const std::string& name) {
                        return name.starts_with("onnx::Conv_");
                      }));
    // Layers' weights, and one number for each channel, are what they were in another layout.
    const auto is_table = [&](const std::string& name) {
      const Tensor& value = *graph.find_float(name);
      const auto is_read_by = [&](std::string_view op) {
        return name.starts_with(fmt::format("onnx::{}", op));
      };
      return is_folded(name) && !(value.shape().size() > 1 && value.shape()[0] == value.size()) &&
             std::ranges::none_of(
                 std::array{"MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN", "PRelu"}, is_read_by);
    };
    findings.add_note("these were computed ahead from tensors of the module, and are trained so",
                      parameters_where(graph, parameters, is_table));
  }
};

}  // namespace

std::unique_ptr<Exporter> torchscript_rules() { return std::make_unique<TorchScript>(); }

}  // namespace taut
