#include "import/import.hpp"

#include <algorithm>
#include <utility>

#include "base/paths.hpp"
#include "import/lowering.hpp"
#include "ir/rewrite.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"

namespace taut {
namespace {

/// A line for each input of a node, to go under an error.
std::string list_inputs(const onnx::Node& node, const Values& inputs) {
  size_t width = 0;
  for (const std::string& name : node.inputs) width = std::max(width, name.size() + 2);
  std::string lines;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    lines += fmt::format("{}    input {} = {:{}}  {}", lines.empty() ? "" : "\n", i,
                         '"' + node.inputs[i] + '"', width, inputs[i].type());
  }
  return lines;
}

/// A node of `function`, with each reference replaced by the attribute of `site` that it names.
onnx::Node bind_attributes(onnx::Node node, const onnx::Function& function,
                           const onnx::Node& site) {
  for (onnx::Attribute& attribute : std::exchange(node.attributes, {})) {
    if (const auto* reference = std::get_if<onnx::Attribute::Reference>(&attribute.value)) {
      const onnx::Attribute* given = site.find_attribute(reference->name);
      for (const onnx::Attribute& fallback : function.attribute_defaults) {
        if (!given && fallback.name == reference->name) given = &fallback;
      }
      if (!given) continue;
      attribute.value = given->value;
    }
    node.attributes.push_back(std::move(attribute));
  }
  return node;
}

Value without_markers(Value x) {
  while (x.defined_by<Marker>()) x = x.operand(0);
  return x;
}

/// Imports the nodes of one namespace: the main graph, or the body of a function at one call.
class Scope {
 public:
  /// The main graph.
  Scope(const onnx::Model& model, const ImportOptions& options, Graph& graph)
      : model_(model),
        options_(options),
        context_{graph, Evaluator([this](Value input) { return read_input(input); }),
                 opset_of(model), options.mode} {}

  /// The body of `function`, whose inputs stand for `operands` of the caller.
  Scope(Scope& caller, const onnx::Function& function, const Values& operands, Graph& body)
      : model_(caller.model_),
        options_(caller.options_),
        context_{body, Evaluator([&caller, &operands](Value input) {
                   return caller.context_.evaluate(operands[input.node().position]);
                 }),
                 opset_of(model_, &function), options_.mode},
        caller_(&caller),
        function_(&function) {}

  std::unordered_map<std::string, Value> import_main_graph() {
    define_inputs();
    for (const onnx::Initializer& initializer : model_.graph.initializers) define(initializer);
    for (const onnx::Node& node : model_.graph.nodes) import_node(node);
    for (const onnx::ValueInfo& output : model_.graph.outputs) {
      require(tensors_.contains(output.name) || foreign_.contains(output.name),
              "nothing in the model computes its output \"{}\"", output.name);
    }
    return std::move(tensors_);
  }

 private:
  Tensor read_input(Value input) const {
    require<UnsupportedError>(options_.read_value != nullptr,
                              "a shape depends on the value of \"{}\", which is not known",
                              input.name());
    Tensor value = options_.read_value(input.name());
    ensure(type_of(value) == input.type(), "\"{}\" was given as {}, but is {}", input.name(),
           type_of(value), input.type());
    return value;
  }

  void define_inputs() {
    std::set<std::string_view> initialized;
    for (const onnx::Initializer& tensor : model_.graph.initializers) {
      initialized.insert(tensor.name);
    }
    for (const onnx::ValueInfo& input : model_.graph.inputs) {
      if (initialized.contains(input.name)) continue;
      const auto type = options_.inputs.find(input.name);
      require<InputError>(type != options_.inputs.end(), "the input \"{}\" is missing", input.name);
      define(input.name, context_.graph.add_input(input.name, type->second));
    }
  }

  void define(const onnx::Initializer& initializer) {
    const std::string& name = initializer.name;
    Graph& graph = context_.graph;
    if (const auto state = options_.state.find(name); state != options_.state.end()) {
      define(name, graph.add_input(name, type_of(initializer.tensor()), state->second));
    } else if (const auto* tensor = std::get_if<Tensor>(&initializer.content)) {
      define(name, constant(graph, *tensor));
    } else {
      foreign_.emplace(name, &initializer);
    }
  }

  void define(const std::string& name, Value value) {
    if (value) value.suggest_name(name);
    if (!caller_ && options_.watched.contains(name)) {
      value = watch(value);
      value.suggest_name(name);
    }
    const bool is_new = !foreign_.contains(name) && tensors_.emplace(name, value).second;
    require(is_new, "the tensor \"{}\" is defined twice", name);
  }

  /// Null for an optional input that is left out, here or by the caller.
  Value find(const std::string& name) const {
    if (name.empty()) return {};
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
    if (const auto found = foreign_.find(name); found != foreign_.end()) {
      found->second->tensor();  // Throws, naming the element type.
    }
    fail("\"{}\" is not an input, an initializer or the output of an earlier node", name);
  }

  void import_node(const onnx::Node& node) {
    const std::string description = describe(node);
    const OriginScope origin(context_.graph, caller_ ? fmt::format("{} in {}", description,
                                                                   *caller_->context_.graph.origin)
                                                     : description);
    Values inputs;
    try {
      for (const std::string& name : node.inputs) inputs.push_back(find(name));
      define_outputs(node, lower(node, inputs));
      if (!caller_) update_statistics();
    } catch (Error& error) {
      add_context(error, fmt::format("cannot import {} ({})", description, place()),
                  list_inputs(node, inputs));
      throw;
    }
  }

  std::string place() const {
    const std::string opset = fmt::format("opset {}", context_.opset);
    if (function_) return fmt::format("function \"{}\", {}", function_->name, opset);
    return model_.path.empty() ? opset : fmt::format("{}, {}", file_name_of(model_.path), opset);
  }

  Values lower(const onnx::Node& node, const Values& inputs) {
    const Definition definition = find_definition(model_, node, context_.opset);
    if (definition.function) return import_call(*definition.function, node, inputs);
    ensure(definition.lowering != nullptr, "{} passed as supported", node.op_type);
    const OnnxNode view(node, inputs, context_);
    Values results = definition.lowering->lower(view);
    view.require_all_read();
    return results;
  }

  void define_outputs(const onnx::Node& node, const Values& results) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      require<UnsupportedError>(i < results.size() && results[i],
                                "output {}, \"{}\", is not supported", i, node.outputs[i]);
      define(node.outputs[i], results[i]);
    }
  }

  /// Turns observations into updates. A statistic that is not state stays as it is.
  void update_statistics() {
    std::vector<Update>& updates = context_.graph.updates;
    for (const auto& [statistic, observed, momentum] : std::exchange(context_.observations, {})) {
      const Value state = without_markers(statistic);
      const Input* input = state.defined_by<Input>();
      if (!input || input->role != Role::statistic) continue;
      auto update = std::ranges::find(updates, state, &Update::state);
      if (update == updates.end()) update = updates.insert(update, {state, state});
      update->value = momentum * update->value + (1 - momentum) * cast(observed, state.dtype());
    }
  }

  void require_callable(const onnx::Function& function, const onnx::Node& site) const {
    int depth = 0;
    for (const Scope* scope = this; scope; scope = scope->caller_, ++depth) {
      require(scope->function_ != &function, "the function \"{}\" calls itself", function.name);
    }
    require<UnsupportedError>(depth <= max_call_depth, "calls nest more than {} deep",
                              max_call_depth);
    require(site.inputs.size() <= function.inputs.size(),
            "it has {} inputs, but the function takes {}", site.inputs.size(),
            function.inputs.size());
    require(site.outputs.size() <= function.outputs.size(),
            "it has {} outputs, but the function gives {}", site.outputs.size(),
            function.outputs.size());
  }

  /// Each call gets a body of its own, since types, attributes and shapes may differ.
  Values import_call(const onnx::Function& function, const onnx::Node& site, Values arguments) {
    require_callable(function, site);
    arguments.resize(function.inputs.size());
    Values operands = arguments;
    std::erase(operands, Value());

    const auto body = std::make_shared<Graph>();
    Scope callee(*this, function, operands, *body);
    callee.import_body(site, arguments);

    // A region has no state, so what the body observes leaves it as further results.
    std::vector<Observation>& observations = callee.context_.observations;
    std::erase_if(observations,
                  [](const Observation& o) { return !o.statistic.defined_by<Input>(); });
    for (const Observation& o : observations) body->outputs.push_back({"", o.observed});

    const Values results = emit_call(body, operands);
    size_t next = function.outputs.size();
    for (const Observation& o : observations) {
      context_.observations.push_back(
          {operands[o.statistic.node().position], results[next++], o.momentum});
    }
    return results;
  }

  void import_body(const onnx::Node& site, const Values& arguments) {
    Graph& body = context_.graph;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Value given = arguments[i];
      define(function_->inputs[i],
             given ? body.add_input(user_name(given), given.type()) : Value());
    }
    for (const onnx::Node& node : function_->nodes) {
      import_node(bind_attributes(node, *function_, site));
    }
    for (const std::string& name : function_->outputs) {
      const Value result = find(name);
      require(static_cast<bool>(result), "the function's output \"{}\" has no value", name);
      body.outputs.push_back({"", result});
    }
  }

  /// Integer results come from an inlined copy of the body. They may decide a shape, and to
  /// evaluate the call for that would run all of it, on the real data.
  Values emit_call(const Region& body, const Values& operands) {
    Values results = call(context_.graph, body, operands), inlined;
    for (size_t i = 0; i < results.size(); ++i) {
      if (is_float(results[i].dtype())) continue;
      if (inlined.empty()) inlined = inline_region(context_.graph, *body, operands);
      results[i] = inlined[i];
    }
    return results;
  }

  const onnx::Model& model_;
  const ImportOptions& options_;
  ImportContext context_;
  Scope* caller_ = nullptr;
  const onnx::Function* function_ = nullptr;
  std::unordered_map<std::string, Value> tensors_;
  /// Initializers of element types that Taut lacks, which are an error only when they are read.
  std::unordered_map<std::string, const onnx::Initializer*> foreign_;
};

}  // namespace

Imported import_model(const onnx::Model& model, const ImportOptions& options) {
  require_supported(model);
  Imported imported;
  imported.tensors = Scope(model, options, imported.graph).import_main_graph();
  return imported;
}

}  // namespace taut
