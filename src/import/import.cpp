#include "import/import.hpp"

#include <algorithm>
#include <utility>

#include "formats/folders/encoder_decoder.hpp"
#include "import/census.hpp"
#include "import/filled_inputs.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/evaluation_mode.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/scope.hpp"
#include "ir/evaluation_limit.hpp"
#include "ops/elementwise.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

void define_inputs(Scope& scope) {
  Body& body = scope.body();
  std::set<std::string_view> initialized;
  for (const onnx::Initializer& tensor : body.model.graph.initializers) {
    initialized.insert(tensor.name);
  }
  bool lacks_any = false;
  for (const onnx::ValueInfo& input : body.model.graph.inputs) {
    const auto type = body.options.inputs.find(input.name);
    if (type != body.options.inputs.end())
      scope.define(input.name, body.graph.add_input(input.name, type->second));
    else
      lacks_any |= !initialized.contains(input.name);
  }
  if (!lacks_any) return;
  const std::vector<TensorInfo> all = onnx::fed_inputs(body.model);
  for (const TensorInfo& input : all) {
    require<InputError>(scope.defines(input.name) || is_filled_in(input, all),
                        "the input \"{}\" is missing", input.name);
  }
  fill_in_inputs(all, scope);
}

/// Imports the main graph's nodes, but for those that are unsupported and that nobody needs.
class NodeImporter {
 public:
  explicit NodeImporter(Scope& scope) : scope_(scope) {}

  void add(const onnx::Node& node, size_t position) {
    if (is_file_node(node)) return;
    bool reads_skipped = false;
    if (!skipped_.empty())
      for_each_read(node, [&](const std::string& x) { reads_skipped |= has_skipped(x); });
    try {
      if (!reads_skipped) return scope_.import_node(node);
    } catch (const UnsupportedError&) {
      // A node without outputs is there for its effect.
      if (node.outputs.empty() || is_needed(position)) throw;
    }
    skipped_.insert(node.outputs.begin(), node.outputs.end());
  }

  bool has_skipped(const std::string& name) const {
    return !name.empty() && skipped_.contains(name);
  }

 private:
  bool is_needed(size_t position) {
    const Body& body = scope_.body();
    if (body.options.wanted.empty()) return true;
    if (needed_.empty()) needed_ = nodes_needed_for(body.model.graph, body.options.wanted);
    return needed_[position];
  }

  Scope& scope_;
  std::vector<bool> needed_;
  std::set<std::string> skipped_;
};

bool is_statistic(Value x) {
  return x.defined_by<Input>() && x.defined_by<Input>()->role == Role::statistic;
}

/// Turns observations into updates. A statistic that is not state stays as it is.
void update_statistics(Body& body) {
  std::vector<Update>& updates = body.graph.updates;
  for (const Observation& observation : std::exchange(body.observations, {})) {
    const auto [state, observed, momentum] = observation.at_source();
    if (!is_statistic(state)) continue;
    require<UnsupportedError>(
        observed || !body.options.is_for_training,
        "the running statistic \"{}\" cannot be updated, since it is sliced or "
        "transposed on its way to BatchNormalization\n  hint: the mode \"eval\" leaves it as it "
        "is.",
        state.name());
    if (!observed) continue;
    const OriginScope origin(body.graph, observed.node().origin);
    auto update = std::ranges::find(updates, state, &Update::state);
    if (update == updates.end()) update = updates.insert(update, {state, state});
    update->value = momentum * update->value + (1 - momentum) * cast(observed, state.dtype());
  }
}

DenseMap<std::string, Value> import_main_graph(Body& body) {
  const onnx::Graph& graph = body.model.graph;
  Scope scope(body);
  define_inputs(scope);
  for (const onnx::Initializer& initializer : graph.initializers) {
    // An input that is fed takes the place of its default.
    if (!body.options.inputs.contains(initializer.name)) scope.define(initializer);
  }
  const NodesInMode in_mode(body.model, body.options.mode);
  NodeImporter importer(scope);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (const onnx::Node* chosen = in_mode(graph.nodes[i])) importer.add(*chosen, i);
    update_statistics(body);
  }
  for (const onnx::ValueInfo& output : graph.outputs) {
    require(
        scope.defines(output.name) || in_mode.lacks(output) || importer.has_skipped(output.name),
        "nothing in the model computes its output \"{}\"", output.name);
  }
  return std::move(scope).take_tensors();
}

Graph probe_for(const Values& wanted, Body& body) {
  Graph& graph = body.graph;
  graph.outputs.clear(), graph.updates.clear();
  body.settle_with(wanted);
  return std::move(graph);
}

}  // namespace

Imported import_model(const onnx::Model& model, const ImportOptions& options) {
  require_supported(model, options.wanted);
  // Training is refused too, since its result could not be evaluated or exported.
  if (options.mode == Mode::eval || (options.is_for_training && options.mode != Mode::train))
    require_running_statistics(model);
  const EvaluationLimit limit;
  Body body(model, options);
  try {
    DenseMap<std::string, Value> tensors = import_main_graph(body);
    if (options.choose_outputs) options.choose_outputs(body, tensors);
    body.settle_with({});
    return {std::move(body.graph), std::move(tensors), std::move(body.extents)};
  } catch (const NeedsProbe& undecided) {
    return {.graph = probe_for(undecided.values, body), .is_probe = true};
  }
}

Imported import_to_examine(const onnx::Model& model,
                           const std::vector<InitializerInfo>& initializers,
                           std::map<std::string, TensorType> inputs) {
  ImportOptions options = {.inputs = std::move(inputs)};
  for (const InitializerInfo& info : initializers) {
    if (info.role != InitializerInfo::Role::constant)
      options.state[info.name] =
          info.role == InitializerInfo::Role::statistic ? Role::statistic : Role::weight;
  }
  options.read_value = [&](const std::string& name) {
    const auto& stored = model.graph.initializers;
    const auto found = std::ranges::find(stored, name, &onnx::Initializer::name);
    require<InputError>(found != stored.end(), "the values of \"{}\" decide a shape", name);
    return found->tensor();
  };
  return import_model(model, options);
}

}  // namespace taut
