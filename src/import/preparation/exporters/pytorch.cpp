// What both of PyTorch's exporters do.

#include <algorithm>

#include "base/elements.hpp"
#include "import/lowering.hpp"
#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/exporters/ties.hpp"

namespace taut {
namespace {

class PyTorch : public Exporter {
 public:
  void restore_weights(onnx::Model& model, Findings& findings) override {
    tie_copies(model, findings);
  }

  /// The dropout of fused attention is written without the input that switches it on.
  void restore_training(onnx::Model& model, Findings& findings) override {
    if (opset_of(model) < 12) return;
    ModelEditor editor(model);
    std::string flag;
    Names enabled;
    for (onnx::Node& node : model.graph.nodes) {
      if (!is_op(node, "Dropout") || node.inputs.size() != 2) continue;
      if (flag.empty()) {
        flag = editor.fresh_name("training_mode");
        editor.add_node(onnx::constant_node(flag, scalar_tensor(DType::boolean, 1)));
      }
      node.inputs.push_back(flag);
      enabled.push_back(label_of(node));
    }
    std::move(editor).finish();
    findings.add_repair("dropout that lacked its training_mode input is on", enabled);
  }

  /// The compiler makes this repair by itself.
  void examine(const ModelEditor& graph, const NameSet& /*parameters*/,
               Findings& findings) const override {
    Names guarded;
    for (const onnx::Node& node : graph.model().graph.nodes) {
      if (!is_op(node, "Softmax") || node.outputs.empty()) continue;
      const auto tests_it = [](const Reader& reader) { return is_op(*reader.node, "IsNaN"); };
      if (std::ranges::any_of(graph.readers(node.outputs[0]), tests_it))
        guarded.push_back(label_of(node));
    }
    findings.add_repair("attention's NaN guard also guards the gradient", guarded);
  }
};

}  // namespace

std::unique_ptr<Exporter> pytorch_rules() { return std::make_unique<PyTorch>(); }

}  // namespace taut
