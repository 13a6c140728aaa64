// paddle2onnx. It writes every tensor as a Constant node, and its optimiser, if that runs, turns
// them all into initializers. Either way only the names tell weights from constants.

#include <algorithm>
#include <array>

#include "import/onnx_node.hpp"
#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/name_parts.hpp"

namespace taut {
namespace {

using enum InitializerInfo::Role;

bool has_any_part(std::string_view name, const auto& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return has_part(name, part); });
}

/// Paddle names a parameter after its layer, as "linear_0.w_0", and numbers all other tensors.
bool is_plain_tensor(std::string_view name) {
  return has_any_part(name, std::array{"tmp_", "generated_tensor", "generated_var"});
}

bool is_made_by_exporter(std::string_view name) {
  return name.starts_with("p2o.") || name.starts_with("helper.") || name.starts_with("auto.") ||
         name.starts_with("Constant");
}

/// The result of one of these ops, if it was computed ahead, is a parameter in another layout.
bool is_rearranged(std::string_view name) {
  return has_any_part(
      name, std::array{"concat", "flatten", "reshape", "slice", "split", "squeeze", "transpose"});
}

class Paddle : public Exporter {
 public:
  void restore_weights(onnx::Model& model, Findings& findings) override {
    ModelEditor editor(model);
    Names lifted;
    for (const onnx::Node& node : model.graph.nodes) {
      const Tensor* value = constant_tensor(node);
      if (!value || !is_float(value->dtype())) continue;
      const std::string& name = node.outputs[0];
      if (is_made_by_exporter(name) || is_plain_tensor(name)) continue;
      editor.remove_node(name);
      editor.add_initializer(name, *value);
      lifted.push_back(name);
    }
    std::move(editor).finish();
    findings.add_repair("weights that were Constant nodes are initializers", lifted);
  }

  std::optional<Decision> likely_role(const Candidate& tensor) const override {
    const std::string& name = tensor.name;
    if (has_part(name, ".w_") || has_part(name, ".b_"))
      return Decision{parameter, "has the name of a parameter"};
    if (is_rearranged(name)) return std::nullopt;
    if (is_made_by_exporter(name)) return Decision{constant, "a constant of the program"};
    if (is_plain_tensor(name)) return Decision{buffer, "a tensor of the layer, but no parameter"};
    return std::nullopt;
  }
};

}  // namespace

std::unique_ptr<Exporter> paddle_rules() { return std::make_unique<Paddle>(); }

}  // namespace taut
