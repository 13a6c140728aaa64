#include <algorithm>
#include <optional>
#include <utility>

#include "import/lowering.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/parameters.hpp"

namespace taut {
namespace {

bool has_named(const auto& items, const std::string& name) {
  return std::ranges::any_of(items, [&](const auto& item) { return item.name == name; });
}

void rename_reads(onnx::Graph& graph, const std::string& from, const std::string& to) {
  for (onnx::Node& node : graph.nodes) {
    std::ranges::replace(node.inputs, from, to);
    for (onnx::Graph* inner : subgraphs_of(node)) {
      const bool shadows = has_named(inner->inputs, from) || has_named(inner->initializers, from);
      if (!shadows) rename_reads(*inner, from, to);
    }
  }
}

bool can_move(const onnx::Initializer& initializer, const onnx::Graph& graph) {
  const auto* tensor = std::get_if<Tensor>(&initializer.content);
  return tensor && is_float(tensor->dtype()) && !tensor->shape().empty() &&
         !has_named(graph.inputs, initializer.name) && !has_named(graph.outputs, initializer.name);
}

void hoist_from_subgraphs(onnx::Graph& graph, onnx::Graph& main,
                          std::optional<NameCounts>& counts) {
  for (onnx::Node& node : graph.nodes) {
    for (onnx::Graph* inner : subgraphs_of(node)) {
      if (!counts) counts = count_names(main);
      for (onnx::Initializer& initializer : std::exchange(inner->initializers, {})) {
        const bool moves = can_move(initializer, *inner);
        if (moves && counts->at(initializer.name) > 1) {
          const std::string fresh = claim_name(inner->name + '/' + initializer.name, *counts);
          rename_reads(*inner, initializer.name, fresh);
          initializer.name = fresh;
        }
        (moves ? main : *inner).initializers.push_back(std::move(initializer));
      }
      hoist_from_subgraphs(*inner, main, counts);
    }
  }
}

}  // namespace

void hoist_initializers(onnx::Model& model) {
  // Before IR version 4, each initializer is also an input of its graph, and so is not moved.
  std::optional<NameCounts> counts;
  hoist_from_subgraphs(model.graph, model.graph, counts);
}

}  // namespace taut
