#include "import/scope.hpp"

#include <algorithm>

#include "base/paths.hpp"
#include "formats/limits.hpp"
#include "formats/packed_tensors.hpp"
#include "import/calls.hpp"
#include "import/lowering.hpp"
#include "import/sequence.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/rules.hpp"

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
                         '"' + node.inputs[i] + '"', width, describe(inputs[i]));
  }
  return lines;
}

}  // namespace

Scope::Scope(Body& body) : body_(body) {
  const onnx::Graph& graph = body.model.graph;
  tensors_.reserve(graph.inputs.size() + graph.initializers.size() + graph.nodes.size());
}

Scope::Scope(Body& body, const Scope& caller, const onnx::Function& function)
    : body_(body), parent_(&caller), function_(&function) {
  for (const Scope* scope = &caller; scope; scope = scope->parent_) {
    require(scope->function_ != &function, "the function \"{}\" calls itself", function.name);
  }
}

void Scope::define(const std::string& name, Value value) {
  if (value && value.rank() > max_stored_rank) {
    fail<UnsupportedError>("\"{}\" has {} axes, and the limit is {}", name, value.rank(),
                           max_stored_rank);
  }
  if (value && body_.options.widens_halves && is_half(value.dtype()) && is_tensor(value)) {
    value = cast(value.defined_by<Cast>() ? value.operand(0) : value, DType::f32);
    pass_extent_to(value, body_.extents);
  }
  if (value) value.suggest_name(name);
  if (!parent_ && body_.options.stopped.contains(name) && is_float(value.dtype())) {
    value = map_tensors(body_.capture(value), body_.graph, stop_gradient);
    value.suggest_name(name);
  }
  if (!parent_ && body_.options.watched.contains(name) && is_tensor(value)) {
    value = watch(body_.capture(value));
    value.suggest_name(name);
  }
  require(!defines(name), "the tensor \"{}\" is defined twice", name);
  tensors_.insert(name, value);
}

void Scope::define(const onnx::Initializer& initializer) {
  const std::string& name = initializer.name;
  const std::map<std::string, Role>& state = body_.options.state;
  const auto* tensor = std::get_if<Tensor>(&initializer.content);
  if (tensor || onnx::packed_bytes(initializer)) {
    const Tensor value = onnx::stored_values(initializer);
    define(name, !parent_ && state.contains(name)
                     ? body_.graph.add_input(name, type_of(value), state.at(name))
                     : constant(body_.graph, value));
  }
  if (!tensor) foreign_.emplace(name, &initializer);
}

bool Scope::defines(const std::string& name) const {
  return tensors_.contains(name) || foreign_.contains(name);
}

Value Scope::look_up(const std::string& name) const {
  if (name.empty()) return {};
  if (const auto found = foreign_.find(name); found != foreign_.end()) {
    found->second->tensor();  // Throws, naming the element type.
  }
  if (const Value* found = tensors_.find(name)) return *found;
  require(sees_parent_, "\"{}\" is not an input, an initializer or the output of an earlier node",
          name);
  return parent_->look_up(name);
}

Value Scope::find(const std::string& name) const {
  const Value value = look_up(name);
  return value ? body_.capture(value) : value;
}

const onnx::ForeignTensor* Scope::find_packed(const std::string& name) const {
  if (const auto found = foreign_.find(name); found != foreign_.end()) {
    const auto& tensor = std::get<onnx::ForeignTensor>(found->second->content);
    return onnx::packed_integer(tensor.type_code) ? &tensor : nullptr;
  }
  return sees_parent_ && !tensors_.contains(name) ? parent_->find_packed(name) : nullptr;
}

Value Scope::input_for(const onnx::Node& node, const std::string& name) const {
  const Lowering* lowering =
      find_packed(name) ? find_lowering(qualified_op(node), body_.opset) : nullptr;
  if (!lowering || !lowering->takes_packed_integers) return find(name);
  const Scope* owner = this;
  while (!owner->foreign_.contains(name)) owner = owner->parent_;
  return body_.capture(owner->tensors_.at(name));
}

void Scope::import_node(const onnx::Node& node) {
  const std::string description = describe(node);
  const OriginScope origin(
      body_.graph,
      parent_ ? fmt::format("{} in {}", description, *body_.graph.origin) : description);
  // These can pass a value's spare room on, and so need not know how much of it counts.
  const bool keeps_extent =
      is_op(node, "Identity") || is_op(node, "Transpose") || is_op(node, "Cast");
  Values inputs;
  try {
    body_.count_node();
    for (const std::string& name : node.inputs) {
      inputs.push_back(keeps_extent && tensors_.contains(name) ? look_up(name)
                                                               : input_for(node, name));
    }
    const Values results = lower(node, inputs);
    if (keeps_extent) pass_extent_to(results[0], body_.extents);
    define_outputs(node, results);
  } catch (Error& error) {
    add_context(error, fmt::format("cannot import {} ({})", description, place()),
                list_inputs(node, inputs));
    throw;
  }
}

Values Scope::import_graph(const onnx::Graph& graph, const Values& inputs) && {
  // Until IR version 4, every initializer had to be an input as well.
  const auto is_initialized = [&](const onnx::ValueInfo& input) {
    return std::ranges::count(graph.initializers, input.name, &onnx::Initializer::name) > 0;
  };
  require(
      inputs.size() <= graph.inputs.size() && std::all_of(graph.inputs.begin() + std::ssize(inputs),
                                                          graph.inputs.end(), is_initialized),
      "the graph \"{}\" must have {} inputs, but has {}", graph.name, inputs.size(),
      graph.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i].name, inputs[i]);
  for (const onnx::Initializer& initializer : graph.initializers) {
    if (!defines(initializer.name)) define(initializer);
  }
  for (const onnx::Node& node : graph.nodes) import_node(node);

  Values outputs;
  for (const onnx::ValueInfo& output : graph.outputs) {
    require(static_cast<bool>(outputs.emplace_back(find(output.name))),
            "the output \"{}\" of the graph \"{}\" has no value", output.name, graph.name);
  }
  return outputs;
}

Values Scope::lower(const onnx::Node& node, const Values& inputs) const {
  const OpDefinition definition = find_definition(body_.model, node, body_.opset);
  if (definition.function) return import_call(*this, *definition.function, node, inputs);
  // require_supported cannot see into a graph that reaches a function's body as an attribute.
  require<UnsupportedError>(definition.lowering != nullptr, "the op is not supported");
  return definition.lowering->apply_to(node, inputs, *this, body_.opset);
}

void Scope::define_outputs(const onnx::Node& node, const Values& results) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    require<UnsupportedError>(i < results.size() && results[i],
                              "output {}, \"{}\", is not supported", i, node.outputs[i]);
    define(node.outputs[i], results[i]);
  }
}

std::string Scope::place() const {
  const std::string opset = fmt::format("opset {}", body_.opset);
  if (function_) return fmt::format("function \"{}\", {}", function_->name, opset);
  const std::string& path = body_.model.path;
  return path.empty() ? opset : fmt::format("{}, {}", file_name_of(path), opset);
}

}  // namespace taut
