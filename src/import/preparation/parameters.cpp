#include "import/preparation/parameters.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/errors.hpp"
#include "formats/manifest.hpp"
#include "import/preparation/half_weights.hpp"
#include "import/preparation/role_record.hpp"
#include "import/preparation/roles.hpp"
#include "ir/names.hpp"

namespace taut {
namespace {

using enum InitializerInfo::Role;

/// What Taut itself has written into the file.
struct Records {
  explicit Records(const onnx::Model& model)
      : checkpoint(read_manifest(model)),
        module(read_module_record(model)),
        exported(read_role_record(model)) {}

  std::optional<Decision> role_of(const std::string& name) const {
    if (checkpoint && checkpoint->roles.contains(name))
      return Decision{checkpoint->roles.at(name), "as the checkpoint says"};
    if (module && module->roles.contains(name))
      return Decision{module->roles.at(name), "as the module says"};
    if (exported && exported->contains(name))
      return Decision{exported->at(name), "as when Taut exported it"};
    return std::nullopt;
  }

  std::optional<Manifest> checkpoint;
  std::optional<ModuleRecord> module;
  std::optional<Roles> exported;
};

InitializerInfo describe_initializer(const onnx::Initializer& initializer, const Records& records,
                                     RoleClassifier& classifier, const Findings& findings) {
  const std::string& name = initializer.name;
  if (const auto* foreign = std::get_if<onnx::ForeignTensor>(&initializer.content)) {
    // As state, a packed matrix can be sliced and offloaded.
    if (onnx::packed_integer(foreign->type_code))
      return {name, DType::u8, foreign->shape, foreign->shape.size() < 2 ? constant : buffer,
              "packed " + onnx::name_of_code(foreign->type_code)};
    return {name, DType::u8, foreign->shape, constant,
            fmt::format("its element type is {}, which is not supported",
                        onnx::name_of_code(foreign->type_code))};
  }
  const Tensor& value = initializer.tensor();
  const std::optional<Decision> recorded = records.role_of(name);
  Decision decision = recorded ? *recorded : classifier.decide(name, value);
  if (findings.remarks.contains(name)) decision.reason += "; " + findings.remarks.at(name);
  return {name, value.dtype(), value.shape(), decision.role, decision.reason};
}

/// PopART's checkpoints have no manifest. Their state is unused, and is named after a parameter.
void find_unlisted_state(std::vector<InitializerInfo>& infos, RoleClassifier& classifier) {
  std::unordered_map<std::string_view, InitializerInfo*> unused;
  for (InitializerInfo& info : infos) {
    if (classifier.is_unused(info.name)) unused.emplace(info.name, &info);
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

void find_former_names(const ModelEditor& graph, const Provenance& provenance, Parameters& result) {
  Names lost;
  for (const InitializerInfo& info : result.initializers) {
    if (info.role != parameter && info.role != frozen) continue;
    for (const auto& exporter : provenance.exporters) {
      const std::optional<Names> names = exporter->former_names(graph, info.name);
      if (!names) continue;
      if (names->empty()) lost.push_back(info.name);
      for (const std::string& former : *names) result.former_names.add(info.name, former);
    }
  }
  if (lost.empty()) return;
  result.findings.lost_names = fmt::format(
      "parameters have lost their names, so a glob must spell them as the file does: {}",
      quoted_list(lost));
}

void decide_roles(onnx::Model& model, const Records& records, const Provenance& provenance,
                  bool examines, Parameters& result) {
  const ModelEditor graph(model);
  RoleClassifier classifier(graph, provenance);
  NameSet parameters;
  for (const onnx::Initializer& initializer : model.graph.initializers) {
    const InitializerInfo& info = result.initializers.emplace_back(
        describe_initializer(initializer, records, classifier, result.findings));
    if (info.role == parameter) parameters.insert(info.name);
  }
  if (!records.checkpoint) find_unlisted_state(result.initializers, classifier);
  if (!records.module) find_former_names(graph, provenance, result);
  if (!examines) return;
  for (const auto& exporter : provenance.exporters)
    exporter->examine(graph, parameters, result.findings);
  const auto is_parameter = [&](const std::string& name) { return parameters.contains(name); };
  std::erase_if(result.findings.faults, [&](const Findings::Fault& fault) {
    return !fault.weights.empty() && std::ranges::none_of(fault.weights, is_parameter);
  });
}

}  // namespace

Parameters prepare_parameters(onnx::Model& model, bool repair,
                              const std::optional<std::string>& folder) {
  const Records records(model);
  hoist_initializers(model);
  const Provenance provenance = find_provenance(model);
  const bool is_new = !records.checkpoint && !records.exported;
  // from_torch has kept the module's weights as they were.
  const bool mistrusts_weights = repair && is_new && !records.module;

  Parameters result;
  for (const auto& exporter : provenance.exporters) {
    if (mistrusts_weights) exporter->restore_weights(model, result.findings);
    if (repair && is_new) exporter->restore_training(model, result.findings);
  }
  decide_roles(model, records, provenance, mistrusts_weights, result);
  // This comes last, since its casts would stand between the weights and what tells their roles.
  if (repair && !records.checkpoint) widen_half_weights(model, result.findings, folder);
  for (size_t i = 0; i < result.initializers.size(); ++i) {
    if (const auto* value = std::get_if<Tensor>(&model.graph.initializers[i].content))
      result.initializers[i].dtype = value->dtype();
  }
  return result;
}

void finish_export(onnx::Model& model, const std::vector<InitializerInfo>& initializers) {
  replace_bfloat16(model);
  add_role_record(model, initializers);
}

}  // namespace taut
