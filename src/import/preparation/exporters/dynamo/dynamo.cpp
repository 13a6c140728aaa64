#include "import/preparation/exporters/dynamo/dynamo.hpp"

#include <algorithm>
#include <set>

#include "import/onnx_node.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/name_parts.hpp"

namespace taut {
namespace dynamo {
namespace {

/// The optimiser also lists a parameter among a tensor's origins if only its shape or type was
/// read.
bool owes_no_values(const onnx::ValueInfo& value, const Names& origins) {
  // Examples are zeros_like(weight) and weight.new_ones(3).
  const auto takes_type = [](std::string_view traced) {
    return traced.starts_with("new_") || (is_filled_by_rule(traced) && has_part(traced, "_like"));
  };
  if (takes_type(value.name) || std::ranges::any_of(origins, takes_type)) return true;
  // An example is the scale inside attention, which comes from the width of a learned query.
  const std::optional<TensorInfo> info = onnx::find_tensor_info(value);
  return is_made_up(value.name) && info && info->shape &&
         std::ranges::all_of(*info->shape, [](const Dim& size) { return size == Dim(int64_t{1}); });
}

}  // namespace

TorchModule::TorchModule(const onnx::Model& model)
    : signature(model), lost(signature.lost_parameters(model.graph)) {
  for (const onnx::ValueInfo& value : model.graph.value_infos) {
    Names origins = folded_from(value);
    if (origins.empty()) continue;
    if (owes_no_values(value, origins)) origins.clear();
    std::erase_if(origins, [&](const std::string& origin) {
      return signature.kind_of(origin) != TorchSource::Kind::parameter;
    });
    folded[value.name] = std::move(origins);
  }
  drop_found_from_lost();
}

Names TorchModule::displaced_by(const std::string& merged, const Reader& reader,
                                const ModelEditor& graph) const {
  const onnx::Node& node = *reader.node;
  if (signature.kind_of(merged) != TorchSource::Kind::parameter) return {};
  Names names = signature.parameters_of(node);
  if (is_op(node, "Shape") || std::ranges::count(names, merged) > 0) return {};
  // The nodes that the optimiser makes have no metadata, but the next ones show their module.
  if (!has_torch_call(node) && !node.outputs.empty()) {
    for (const Reader& next : graph.readers(node.outputs[0])) {
      const std::string_view module = module_of(*next.node);
      if (!has_torch_call(*next.node)) continue;
      if (module == owner_of(merged)) return {};
      names = lost;
      std::erase_if(names, [&](const std::string& name) { return owner_of(name) != module; });
      break;
    }
  }
  std::erase_if(names, [&](const std::string& name) {
    const auto has_it = [&](const auto& entry) {
      return std::ranges::count(entry.second, name) > 0;
    };
    return graph.find_float(name) || std::ranges::any_of(folded, has_it);
  });
  return names;
}

void TorchModule::drop_found_from_lost() {
  NameSet found;
  for (const auto& [name, origins] : folded) found.insert(origins.begin(), origins.end());
  std::erase_if(lost, [&](const std::string& name) { return found.contains(name); });
}

namespace {

using enum InitializerInfo::Role;
using Kind = TorchSource::Kind;

std::optional<Decision> by_source(const TorchSource& source, const std::string& name) {
  const std::string what =
      source.name == name ? "a" : fmt::format("made from \"{}\", a", source.name);
  switch (source.kind) {
    case Kind::parameter: return Decision{parameter, what + " parameter of the module"};
    case Kind::buffer: return Decision{buffer, what + " buffer of the module"};
    case Kind::constant: return Decision{constant, "a constant of the module"};
    case Kind::packed: return Decision{parameter, "several parameters of the module"};
    case Kind::folded_norm: return Decision{parameter, "has a BatchNorm folded in"};
    default: return std::nullopt;
  }
}

class Dynamo : public Exporter {
 public:
  explicit Dynamo(const onnx::Model& model) : module_(model), signature_(module_.signature) {}

  void restore_weights(onnx::Model& model, Findings& findings) override {
    split_merged(model, module_, findings);
    restore_zero_biases(model, module_, findings);
    undo_broadcasts(model, module_, findings);
    restore_detaches(model, module_, findings);
  }

  void restore_training(onnx::Model& model, Findings& findings) override {
    restore_batch_statistics(model, findings);
    restore_attention_dropout(model, findings);
  }

  std::optional<Decision> stated_role(const Candidate& tensor) const override {
    const auto& [name, value, use, graph] = tensor;
    if (auto decision = by_source({signature_.kind_of(name), name}, name)) return decision;
    if (use.kind == Usage::fixed) return std::nullopt;
    if (use.reader) {
      if (auto decision = by_source(signature_.source_of(*use.reader, use.slot), name))
        return decision;
    }
    for (const auto& [node, slot] : graph.readers(name)) {
      if (auto decision = by_source(signature_.source_of(*node, slot), name)) return decision;
    }
    return std::nullopt;
  }

  /// All other tensors that dynamo wrote were computed ahead, from parameters or from constants.
  std::optional<Decision> likely_role(const Candidate& tensor) const override {
    const std::string& name = tensor.name;
    if (module_.is_made_of_parameters(name)) {
      return Decision{parameter,
                      "computed by the exporter from " + quoted_list(module_.folded.at(name))};
    }
    if (is_added_later(tensor)) return std::nullopt;
    const std::string* lost = module_.folded.contains(name) ? nullptr : lost_nearby(tensor);
    if (!lost) {
      return Decision{constant, tensor.value.shape().empty()
                                    ? "a scalar"
                                    : "computed by the exporter, from no parameter"};
    }
    // Leaving a parameter as it is does no harm, and training a constant may. But kernels are
    // learned.
    const bool is_learned = std::ranges::any_of(tensor.graph.final_readers(name), is_kernel);
    return Decision{is_learned ? parameter : buffer,
                    fmt::format("computed by the exporter, perhaps from \"{}\"", *lost)};
  }

  std::optional<Names> former_names(const ModelEditor& graph,
                                    const std::string& weight) const override {
    if (signature_.kind_of(weight) != Kind::unknown) return std::nullopt;
    const std::vector<Reader> readers = graph.final_readers(weight);
    Names names;
    for (const auto& [node, slot] : readers) {
      const TorchSource source = signature_.source_of(*node, slot);
      if (source.kind == Kind::parameter) names.push_back(source.name);
      if (source.kind != Kind::packed && source.kind != Kind::folded_norm) continue;
      // Of the call's parameters, the matrices went into the kernels and the biases into the bias.
      for (const std::string& name : signature_.parameters_of(*node)) {
        if (leaf_of(name).starts_with("bias") != is_kernel({node, slot})) names.push_back(name);
      }
    }
    if (names.empty() && module_.folded.contains(weight)) names = module_.folded.at(weight);
    return names.empty() && !is_made_up(weight) ? std::nullopt : std::optional(names);
  }

  void examine(const ModelEditor& graph, const NameSet& parameters,
               Findings& findings) const override {
    const auto those = [&](bool (Dynamo::*test)(const ModelEditor&, const std::string&) const) {
      return parameters_where(graph, parameters,
                              [&](const std::string& name) { return (this->*test)(graph, name); });
    };
    if (const Names shared = those(&Dynamo::is_shared_by_mistake); !shared.empty()) {
      findings.faults.push_back(
          {fmt::format("the exporter gave several convolutions one folded bias, so that even the "
                       "predictions are wrong: {}\n  hint: upgrade onnxscript, {}.",
                       quoted_list(shared), way_forward)});
    }
    findings.add_fault("each of these stands for several tensors that were equal",
                       those(&Dynamo::is_still_merged), way_forward);
    findings.add_fault(
        "the exporter computed something ahead from these parameters, which would not follow them",
        read_and_folded(graph, parameters),
        fmt::format("{}, or freeze those parameters", way_forward));
    findings.add_note(norm_folded, folded_norms(graph, those(&Dynamo::has_folded_norm)));
    findings.add_note("these were computed ahead from parameters, and are trained in their place",
                      those(&Dynamo::is_formula));
    findings.add_note(
        "parameters of the module are not in the file, since they were unused or "
        "the exporter folded them away",
        lost_parameters(graph));
  }

 private:
  /// Detects a later addition, such as a head. Dynamo's names have no dot, and it marks its nodes.
  static bool is_added_later(const Candidate& tensor) {
    const auto is_traced = [](const Reader& reader) { return has_torch_call(*reader.node); };
    return tensor.name.find('.') != std::string::npos &&
           std::ranges::none_of(tensor.graph.final_readers(tensor.name), is_traced);
  }

  /// Returns a lost parameter that may have gone into a tensor whose origins are not recorded.
  const std::string* lost_nearby(const Candidate& tensor) const {
    const std::vector<double> values = first_values(tensor.value);
    if (std::set(values.begin(), values.end()).size() == 2 && values.size() > 2) return nullptr;
    for (const auto& [node, slot] : tensor.graph.readers(tensor.name)) {
      const bool is_result =
          reads_computed(*node, tensor.name) ||
          (is_made_up(tensor.name) && signature_.source_of(*node, slot).kind == Kind::computed);
      if (!is_result && is_two_valued(values)) continue;
      const std::string_view module = module_of(*node);
      for (const std::string& lost : module_.lost) {
        if (lies_in(lost, module) || lies_in(module, owner_of(lost))) return &lost;
      }
    }
    return nullptr;
  }

  bool has_source(const ModelEditor& graph, const std::string& name, Kind kind) const {
    return std::ranges::any_of(graph.readers(name), [&](const Reader& reader) {
      return signature_.source_of(*reader.node, reader.slot).kind == kind;
    });
  }

  bool has_folded_norm(const ModelEditor& graph, const std::string& name) const {
    return has_source(graph, name, Kind::folded_norm);
  }

  /// Whether it is more than a parameter in another layout.
  bool is_formula(const ModelEditor& graph, const std::string& name) const {
    return module_.is_made_of_parameters(name) && !has_source(graph, name, Kind::parameter) &&
           !has_source(graph, name, Kind::packed) && !has_folded_norm(graph, name);
  }

  /// Some versions of the optimiser name a folded bias after the convolution's input, and so give
  /// two convolutions the same one.
  bool is_shared_by_mistake(const ModelEditor& graph, const std::string& bias) const {
    const auto is_its_bias = [&](const Reader& reader) {
      return is_op(*reader.node, "Conv") && reader.slot == 2 &&
             bias == reader.node->inputs[0] + "_bias";
    };
    return std::ranges::count_if(graph.readers(bias), is_its_bias) > 1;
  }

  bool is_still_merged(const ModelEditor& graph, const std::string& name) const {
    const auto read_another = [&](const Reader& reader) {
      return signature_.source_of(*reader.node, reader.slot).kind == Kind::unknown &&
             !module_.displaced_by(name, reader, graph).empty();
    };
    const ReaderList& readers = graph.readers(name);
    return readers.size() > 1 && std::ranges::any_of(readers, read_another);
  }

  /// The parameters that are in the file both as they are and inside a formula.
  Names read_and_folded(const ModelEditor& graph, const NameSet& parameters) const {
    NameSet inside;
    for (const auto& [name, origins] : module_.folded) {
      if (parameters.contains(name) && is_formula(graph, name))
        inside.insert(origins.begin(), origins.end());
    }
    return parameters_where(graph, parameters,
                            [&](const std::string& name) { return inside.contains(name); });
  }

  /// If the nodes have no metadata, only unread running statistics show that a norm was folded.
  Names folded_norms(const ModelEditor& graph, Names found) const {
    const auto is_norm = [](const onnx::Node& node) { return is_op(node, "BatchNormalization"); };
    if (!found.empty() || module_.lost.empty() ||
        std::ranges::any_of(graph.model().graph.nodes, is_norm))
      return found;
    for (const std::string& name : signature_.names_of(Kind::buffer)) {
      if (leaf_of(name) == "running_mean" && graph.readers(name).empty()) found.push_back(name);
    }
    return found;
  }

  /// Returns the lost parameters of modules that ran. The others are unused, or are tied weights.
  Names lost_parameters(const ModelEditor& graph) const {
    std::set<std::string_view> modules;
    for (const onnx::Node& node : graph.model().graph.nodes) modules.insert(module_of(node));
    Names lost = module_.lost;
    std::erase_if(lost, [&](const std::string& name) {
      const std::string owner(owner_of(name));
      // A head may hold its output layer's bias under a name of its own, with no weight beside it.
      const bool is_alias = leaf_of(name) == "bias" && !owner.empty() &&
                            signature_.kind_of(owner + ".weight") == Kind::unknown;
      return is_alias || std::ranges::none_of(modules, [&](std::string_view module) {
               return lies_in(module, owner);
             });
    });
    return lost;
  }

  TorchModule module_;
  const GraphSignature& signature_;
};

}  // namespace
}  // namespace dynamo

std::unique_ptr<Exporter> dynamo_rules(const onnx::Model& model) {
  return std::make_unique<dynamo::Dynamo>(model);
}

}  // namespace taut
