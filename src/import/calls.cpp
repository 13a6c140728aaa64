#include "import/calls.hpp"

#include <utility>

#include "import/lowering.hpp"
#include "import/sequence.hpp"
#include "ir/rewrite.hpp"
#include "ops/checks.hpp"
#include "ops/regions.hpp"

namespace taut {
namespace {

/// In a node of `function`, replaces each reference by the attribute of `site` that it names.
void bind_attributes(onnx::Node& node, const onnx::Function& function, const onnx::Node& site) {
  for (onnx::Graph* graph : subgraphs_of(node)) {
    for (onnx::Node& inner : graph->nodes) bind_attributes(inner, function, site);
  }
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
}

}  // namespace

// An error about an index must name the user's own tensor. Others take the callee's name for them.
Value pass_to(Body& callee, Value argument) {
  return map_tensors(argument, callee.graph, [&](Value x) {
    return callee.add_argument(is_float(x.dtype()) ? "" : user_name(x), x);
  });
}

Values import_call(const Scope& caller, const onnx::Function& function, const onnx::Node& site,
                   Values arguments) {
  require(site.inputs.size() <= function.inputs.size(),
          "it has {} inputs, but the function takes {}", site.inputs.size(),
          function.inputs.size());
  require(site.outputs.size() <= function.outputs.size(),
          "it has {} outputs, but the function gives {}", site.outputs.size(),
          function.outputs.size());
  Body body(caller.body(), function.name, opset_of(caller.body().model, &function));
  Scope scope(body, caller, function);

  arguments.resize(function.inputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    scope.define(function.inputs[i], arguments[i] ? pass_to(body, arguments[i]) : Value());
  }
  for (onnx::Node node : function.nodes) {
    bind_attributes(node, function, site);
    scope.import_node(node);
  }
  Values outputs;
  for (const std::string& name : function.outputs) {
    require(static_cast<bool>(outputs.emplace_back(scope.find(name))),
            "the function's output \"{}\" has no value", name);
  }
  return finish_call(caller.body(), body, outputs);
}

Values finish_call(Body& caller, Body& callee, Values outputs) {
  // A region has no state, so what the body observes leaves it as further results.
  std::vector<Observation> observations;
  const size_t own = outputs.size();
  for (const Observation& observation : callee.observations) {
    const auto [statistic, observed, momentum] = observation.at_source();
    const Value argument = callee.argument_for(statistic);
    if (!argument) continue;
    (observed ? observations : caller.observations).push_back({argument, {}, momentum});
    if (observed) outputs.push_back(observed);
  }
  std::vector<size_t> rounded;
  for (size_t i = 0; i < own; ++i) {
    const Value unrounded =
        is_tensor(outputs[i]) ? callee.roundings.unrounded(outputs[i]) : Value();
    if (!unrounded) continue;
    rounded.push_back(i);
    outputs.push_back(unrounded);
  }
  const bool can_be_called = all_tensors(outputs);
  const Region body = callee.finish(outputs);
  Values results = can_be_called ? call(caller.graph, body, callee.arguments())
                                 : inline_region(caller.graph, *body, callee.arguments());

  // Integer results come from an inlined copy of the body. They may decide a shape, and to evaluate
  // the call for that would run all of it, on the real data.
  Values inlined;
  for (size_t i = 0; can_be_called && i < results.size(); ++i) {
    if (is_float(results[i].dtype())) continue;
    if (inlined.empty()) inlined = inline_region(caller.graph, *body, callee.arguments());
    results[i] = inlined[i];
  }

  for (size_t i = 0; i < observations.size(); ++i) {
    observations[i].observed = results[own + i];
    caller.observations.push_back(observations[i]);
  }
  for (size_t i = 0; i < rounded.size(); ++i) {
    caller.roundings.note(results[rounded[i]], results[own + observations.size() + i]);
  }
  results.resize(own);
  return results;
}

}  // namespace taut
