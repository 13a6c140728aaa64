#include "import/preparation/parameters.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "formats/manifest.hpp"
#include "import/onnx_node.hpp"
#include "import/popart.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/pytorch.hpp"
#include "import/preparation/uses.hpp"
#include "ir/names.hpp"

namespace taut {
namespace {

using enum InitializerInfo::Role;

struct Decision {
  InitializerInfo::Role role;
  std::string reason;
  bool is_guess = false;
};

/// One page only, since reading a whole weight would bring the file into memory. A mask shows what
/// it is early.
std::vector<double> first_values(const Tensor& tensor) {
  std::vector<double> values(std::min(tensor.size(), 4096 / size_of(tensor.dtype())));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = Elements(tensor).real(i);
  return values;
}

bool is_two_valued(const std::vector<double>& values) {
  return std::set(values.begin(), values.end()).size() <= 2;
}

/// As those of rotary positions are, and learned ones are not.
bool are_falling_frequencies(const std::vector<double>& values) {
  return values.size() > 1 && values.back() > 0 &&
         std::ranges::adjacent_find(values, std::less_equal()) == values.end();
}

/// Tensors that PyTorch code registers as buffers under these names.
bool is_named_as_buffer(std::string_view name) {
  const std::string_view leaf = leaf_of(name);
  return leaf == "running_mean" || leaf == "running_var" || leaf == "inv_freq" ||
         leaf == "cos_cached" || leaf == "sin_cached";
}

/// Decides by what the file says of a tensor, else by how it is read, else by its name and values.
class Judge {
 public:
  explicit Judge(onnx::Model& model)
      : uses(find_uses(model)),
        editor_(model),
        signature_(model),
        is_from_torchscript_(is_from_torchscript(model)),
        is_from_popart_(is_from_popart(model)),
        lost_(signature_.empty() ? std::vector<std::string>()
                                 : signature_.lost_parameters(model.graph)) {}

  Decision decide(const std::string& name, const Tensor& tensor) {
    const Use use = uses[name];
    if (use.kind == Use::statistic && is_assignment(*use.reader))
      return {statistic, "assigned by " + describe(*use.reader)};
    if (!is_float(tensor.dtype())) return {constant, "not floating point"};
    if (use.kind == Use::none) return {constant, "unused"};
    if (use.kind == Use::statistic) {
      return {statistic, fmt::format("the running {} of {}", use.slot == 3 ? "mean" : "variance",
                                     describe(*use.reader))};
    }
    if (const auto declared = by_source({signature_.kind_of(name), name}, name)) return *declared;
    if (use.kind == Use::fixed) {
      return {constant,
              fmt::format("input {} of {} is not learned", use.slot, describe(*use.reader))};
    }
    if (is_from_popart_) return {parameter, "PopART trains every initializer"};
    std::vector<Source> sources = {use.reader ? signature_.source_of(*use.reader, use.slot)
                                              : Source()};
    for (const auto& [node, slot] : editor_.readers(name))
      sources.push_back(signature_.source_of(*node, slot));
    for (const Source& source : sources) {
      if (const auto declared = by_source(source, name)) return *declared;
    }
    const std::vector<double> values = first_values(tensor);
    if (!std::ranges::all_of(values, [](double x) { return std::abs(x) < 1e30; })) {
      return {constant, tensor.shape().empty() ? "a scalar" : "not finite"};
    }
    return signature_.empty() ? by_appearance(name, tensor, values, use)
                              : as_computed(name, tensor, values);
  }

  Uses uses;

 private:
  static std::optional<Decision> by_source(const Source& source, const std::string& name) {
    const std::string what =
        source.name == name ? "a" : fmt::format("made from \"{}\", a", source.name);
    switch (source.kind) {
      case Source::Kind::parameter: return Decision{parameter, what + " parameter of the module"};
      case Source::Kind::buffer: return Decision{buffer, what + " buffer of the module"};
      case Source::Kind::constant: return Decision{constant, "a constant of the module"};
      case Source::Kind::packed: return Decision{parameter, "several parameters of the module"};
      case Source::Kind::folded_norm: return Decision{parameter, "has a BatchNorm folded in"};
      default: return std::nullopt;
    }
  }

  /// Dynamo has computed it ahead, from constants or from a parameter that is now lost.
  Decision as_computed(const std::string& name, const Tensor& tensor,
                       const std::vector<double>& values) const {
    const bool is_mask = std::set(values.begin(), values.end()).size() == 2 && tensor.size() > 2;
    for (const auto& [node, slot] : editor_.readers(name)) {
      const bool is_result =
          reads_computed(*node, name) ||
          (is_made_up(name) && signature_.source_of(*node, slot).kind == Source::Kind::computed);
      if (is_mask || (!is_result && is_two_valued(values))) continue;
      const std::string_view module = module_of(*node);
      for (const std::string& lost : lost_) {
        if (!lies_in(lost, module) && !lies_in(module, owner_of(lost))) continue;
        return {parameter, fmt::format("computed by the exporter, perhaps from \"{}\"", lost),
                true};
      }
    }
    return {constant, tensor.shape().empty()
                          ? "a scalar"
                          : "computed by the exporter, from no parameter that is missing nearby"};
  }

  Decision by_appearance(const std::string& name, const Tensor& tensor,
                         const std::vector<double>& values, const Use& use) const {
    // TorchScript keeps constants in nodes, so there a scalar with a name is the module's own.
    if (tensor.shape().empty() && (!is_from_torchscript_ || is_made_up(name)))
      return {constant, "a scalar"};
    if (name.find("Constant_output_") != std::string::npos)
      return {constant, "was a Constant node"};
    if (is_named_as_buffer(name)) return {buffer, "has the name of a buffer"};
    if (use.kind == Use::angle && are_falling_frequencies(values))
      return {buffer, "frequencies that only Sin and Cos read"};
    if (is_setting_of_its_op(name, use) && is_two_valued(values))
      return {constant, "a mask or a default"};
    return {parameter, use.reader ? "read by " + describe(*use.reader) : "an output",
            is_folded_table(name, tensor)};
  }

  /// The place of a mask, of a norm's missing scale or bias, or of a recurrent layer's first state.
  static bool is_setting_of_its_op(const std::string& name, const Use& use) {
    if (use.reader && is_op(*use.reader, "Attention")) return use.slot == 3;
    if (!use.reader || !is_made_up(name)) return false;
    const std::string& op = use.reader->op_type;
    return op == "InstanceNormalization" ||
           ((op == "LSTM" || op == "GRU" || op == "RNN") && use.slot >= 5);
  }

  /// TorchScript names what it folds after the reader. Layers' weights and one number for each
  /// channel were parameters; anything else may have been a table.
  static bool is_folded_table(std::string_view name, const Tensor& tensor) {
    const auto is_read_by = [&](std::string_view op) {
      return name.starts_with(fmt::format("onnx::{}", op));
    };
    const Shape& shape = tensor.shape();
    return is_read_by("") && !(shape.size() > 1 && shape[0] == tensor.size()) &&
           std::ranges::none_of(std::array{"MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN", "PRelu"},
                                is_read_by);
  }

  ModelEditor editor_;
  Signature signature_;
  bool is_from_torchscript_, is_from_popart_;
  std::vector<std::string> lost_;
};

/// PopART's checkpoints have no manifest. Their state is unused, and is named after a parameter.
void find_unlisted_state(std::vector<InitializerInfo>& infos, Uses& uses) {
  std::unordered_map<std::string_view, InitializerInfo*> unused;
  for (InitializerInfo& info : infos) {
    if (uses[info.name].kind == Use::none) unused.emplace(info.name, &info);
  }
  for (const InitializerInfo& weight : infos) {
    if (unused.empty() || weight.role != parameter) continue;
    for (const std::string_view kind : prefix::optimizer_state) {
      const auto state = unused.find(prefixed(kind, weight.name));
      if (state == unused.end()) continue;
      state->second->role = optimizer_state;
      state->second->reason = fmt::format("unused, and named as state of \"{}\"", weight.name);
    }
  }
}

void make_repairs(onnx::Model& model, bool is_exact, Findings& findings,
                  const std::optional<std::string>& folder) {
  if (!is_exact) {
    if (Signature(model).empty()) {
      split_merged_by_identity(model, findings);
    } else {
      split_merged_by_source(model, findings);
      restore_zero_biases(model, findings);
    }
    tie_copies(model, findings);
  }
  enable_attention_dropout(model, findings);
  restore_batch_statistics(model, findings);
  widen_half_weights(model, findings, folder);
}

}  // namespace

Parameters prepare_parameters(onnx::Model& model, bool repair,
                              const std::optional<std::string>& folder) {
  const std::optional<Manifest> manifest = read_manifest(model);
  const std::optional<ModuleRecord> module = read_module_record(model);
  Parameters result;
  auto& [infos, findings] = result;
  hoist_initializers(model);
  const bool is_exact = module || is_from_popart(model);
  if (repair && !manifest) make_repairs(model, is_exact, findings, folder);

  Judge judge(model);
  std::vector<std::string> guessed;
  for (const auto& [name, content, unknown] : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&content);
    if (!tensor) {
      const auto& foreign = std::get<onnx::ForeignTensor>(content);
      infos.push_back({name, DType::u8, foreign.shape, constant,
                       fmt::format("its element type is {}, which is not supported",
                                   onnx::name_of_code(foreign.type_code))});
      continue;
    }
    Decision decision = manifest && manifest->roles.contains(name)
                            ? Decision{manifest->roles.at(name), "as the checkpoint says"}
                        : module && module->roles.contains(name)
                            ? Decision{module->roles.at(name), "as the module says"}
                            : judge.decide(name, *tensor);
    if (findings.remarks.contains(name)) decision.reason += "; " + findings.remarks.at(name);
    if (decision.is_guess) guessed.push_back(name);
    infos.push_back({name, tensor->dtype(), tensor->shape(), decision.role, decision.reason});
  }
  if (manifest) return result;
  find_unlisted_state(infos, judge.uses);
  if (is_from_popart(model)) return result;
  if (repair) warn_of_dropout_without_switch(model, findings);
  if (repair && !module) add_remaining_findings(model, infos, guessed, findings);
  return result;
}

}  // namespace taut
