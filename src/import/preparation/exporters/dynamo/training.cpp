// Brings back what matters only in training, and what dynamo therefore feels free to lose.

#include <algorithm>
#include <iterator>
#include <span>

#include "base/elements.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/exporters/dynamo/dynamo.hpp"

namespace taut::dynamo {
namespace {

/// The neighbouring nodes that one op of the module became.
using Call = std::span<onnx::Node>;

std::vector<Call> calls_of(onnx::Graph& graph) {
  std::vector<Call> calls;
  for (onnx::Node& node : graph.nodes) {
    if (!calls.empty() && has_torch_call(node) && is_same_call(calls.back().back(), node)) {
      calls.back() = Call(calls.back().data(), calls.back().size() + 1);
    } else {
      calls.emplace_back(&node, 1);
    }
  }
  return calls;
}

bool is_detached(std::string_view traced) { return traced.starts_with("detach"); }

/// Finds where a call reads a detached tensor. Returns nothing if the file does not show that.
std::optional<std::vector<Reader>> detached_inputs(Call call, const NameSet& varying,
                                                   const GraphSignature& signature) {
  Names arguments = traced_arguments(call.front());
  int64_t unplaced = std::ranges::count_if(arguments, is_detached);
  std::ranges::copy(signature.parameters_of(call.front()), std::back_inserter(arguments));
  // Tensors keep their traced names, so an input that the call does not list has replaced one.
  NameSet inside, unlisted, fixed_unlisted;
  std::vector<Reader> found, unsure;
  bool varies = false;
  for (onnx::Node& node : call) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const std::string& input = node.inputs[slot];
      if (inside.contains(input)) continue;
      const TorchSource source = signature.source_of(node, slot);
      const bool is_unlisted =
          source.kind == TorchSource::Kind::unknown && std::ranges::count(arguments, input) == 0;
      varies |= varying.contains(input);
      if (source.kind == TorchSource::Kind::computed && is_detached(source.name)) {
        if (varying.contains(input)) found.push_back({&node, slot});
        --unplaced;
      } else if (is_unlisted && varying.contains(input)) {
        unsure.push_back({&node, slot});
        unlisted.insert(input);
      } else if (is_unlisted && !is_made_up(input)) {
        fixed_unlisted.insert(input);
      }
    }
    inside.insert(node.outputs.begin(), node.outputs.end());
  }
  if (unplaced <= 0 || !varies) return found;
  // There are too few where the call reads a tensor both as it is and detached, under one name.
  const int64_t count = std::ssize(unlisted);
  if (count > unplaced || count + std::ssize(fixed_unlisted) < unplaced) return std::nullopt;
  found.insert(found.end(), unsure.begin(), unsure.end());
  return found;
}

/// The tensors that depend on a parameter.
NameSet varying_tensors(const onnx::Graph& graph, const TorchModule& module) {
  NameSet varying;
  for (const onnx::Initializer& each : graph.initializers) {
    if (module.signature.kind_of(each.name) == TorchSource::Kind::parameter ||
        module.is_made_of_parameters(each.name))
      varying.insert(each.name);
  }
  const auto varies = [&](const std::string& name) { return varying.contains(name); };
  for (const onnx::Node& node : graph.nodes) {
    if (is_any_of(node, {"ArgMax", "ArgMin", "Equal", "Greater", "Less", "Shape", "Size"}))
      continue;
    if (std::ranges::any_of(node.inputs, varies) || !module.signature.parameters_of(node).empty())
      varying.insert(node.outputs.begin(), node.outputs.end());
  }
  return varying;
}

}  // namespace

void restore_batch_statistics(onnx::Model& model, Findings& findings) {
  ModelEditor editor(model);
  Names restored;
  for (onnx::Node& node : model.graph.nodes) {
    // Taut's own exports keep the metadata, but lack the attribute.
    const auto mode = std::ranges::find(node.attributes, "training_mode", &onnx::Attribute::name);
    if (mode == node.attributes.end() || node.outputs.size() != 1 || !was_training_batch_norm(node))
      continue;
    mode->value = int64_t{1};
    for (const char* statistic : {".running_mean", ".running_var"}) {
      node.outputs.push_back(editor.fresh_name(node.outputs[0] + statistic));
    }
    restored.push_back(label_of(node));
  }
  findings.add_repair(
      "BatchNorm that was exported while training uses the batch's statistics again", restored);
}

void restore_attention_dropout(onnx::Model& model, Findings& findings) {
  ModelEditor editor(model);
  Names restored, whole;
  for (const onnx::Node& node : model.graph.nodes) {
    if (!is_any_of(node, {"Attention", "Softmax"}) || node.outputs.empty()) continue;
    const double rate = attention_dropout(node);
    if (!(0 < rate && rate < 1)) continue;
    if (is_op(node, "Attention")) whole.push_back(label_of(node));
    // Between the softmax and the product with the values there may be a NaN guard.
    std::vector<Reader> readers = editor.final_readers(node.outputs[0]);
    for (const Reader& guard : std::vector(readers)) {
      if (is_op(*guard.node, "Where") && !guard.node->outputs.empty())
        readers = editor.final_readers(guard.node->outputs[0]);
    }
    for (const auto& [product, slot] : readers) {
      if (!is_op(*product, "MatMul") || slot != 0 || !is_same_call(*product, node)) continue;
      const std::string stem = node.outputs[0], ratio = editor.fresh_name(stem + ".ratio");
      const std::string flag = editor.fresh_name(stem + ".is_training");
      const std::string dropped = editor.fresh_name(stem + ".dropped");
      editor.add_node(onnx::constant_node(ratio, scalar_tensor(DType::f32, rate)));
      editor.add_node(onnx::constant_node(flag, scalar_tensor(DType::boolean, 1)));
      editor.add_before(*product, {.op_type = "Dropout",
                                   .inputs = {product->inputs[0], ratio, flag},
                                   .outputs = {dropped}});
      product->inputs[0] = dropped;
      restored.push_back(label_of(node));
    }
  }
  std::move(editor).finish();
  findings.add_repair("the dropout that was removed from fused attention is back", restored);
  if (whole.empty()) return;
  findings.faults.push_back(
      {fmt::format("ONNX's Attention op has no place for the module's dropout: {}\n  hint: export "
                   "with opset_version=22 or lower, or with the module in evaluation mode.",
                   quoted_list(whole))});
}

void restore_detaches(onnx::Model& model, const TorchModule& module, Findings& findings) {
  const auto reads_detached = [](const onnx::Node& node) {
    return std::ranges::any_of(traced_arguments(node), is_detached);
  };
  if (std::ranges::none_of(model.graph.nodes, reads_detached) ||
      std::ranges::any_of(model.graph.nodes, is_detach))
    return;
  ModelEditor editor(model);
  const NameSet varying = varying_tensors(model.graph, module);
  Names restored, unclear;
  for (const Call call : calls_of(model.graph)) {
    if (!reads_detached(call.front())) continue;
    const auto readers = detached_inputs(call, varying, module.signature);
    if (!readers) unclear.push_back(label_of(call.front()));
    for (const auto& [node, slot] : readers.value_or(std::vector<Reader>())) {
      std::string& input = node->inputs[slot];
      const std::string detached = editor.fresh_name(input + ".detached");
      editor.add_before(*node, detach_node(input, detached));
      restored.push_back(input);
      input = detached;
    }
  }
  std::move(editor).finish();
  findings.add_repair("each detach() that was removed stops gradients again", restored);
  if (unclear.empty()) return;
  findings.faults.push_back(
      {.message =
           fmt::format("the exporter removed a detach() from one of the inputs of {}\n  hint: "
                       "{}, or name the tensor in stop_gradient.",
                       quoted_list(unclear), way_forward),
       .is_lost_stop = true});
}

}  // namespace taut::dynamo
