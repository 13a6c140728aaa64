#include "import/census.hpp"
#include "import/lowering.hpp"
#include "import/preparation/parameters.hpp"

namespace taut {

Inspection inspect(const Model& model) {
  onnx::Model proto = ModelAccess::proto(model);
  Census census = take_census(proto);
  auto [initializers, findings, former_names] = prepare_parameters(proto, true);
  std::vector<std::string> warnings;
  warnings.reserve(findings.faults.size());
  for (const Findings::Fault& fault : findings.faults)
    warnings.push_back("a Trainer refuses the model, since " + fault.message);
  warnings.insert(warnings.end(), findings.warnings.begin(), findings.warnings.end());
  warnings.insert(warnings.end(), findings.notes.begin(), findings.notes.end());
  if (!findings.lost_names.empty()) warnings.push_back(findings.lost_names);
  const bool has_both = !proto.producer_name.empty() && !proto.producer_version.empty();
  return {.opset = opset_of(proto),
          .producer = proto.producer_name + (has_both ? " " : "") + proto.producer_version,
          .inputs = model.inputs(),
          .outputs = model.outputs(),
          .initializers = std::move(initializers),
          .ops = std::move(census.counts),
          .unsupported_ops = std::move(census.unsupported),
          .repairs = std::move(findings.repairs),
          .warnings = std::move(warnings)};
}

}  // namespace taut
