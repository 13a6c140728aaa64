// Undoes what dynamo's optimiser does to parameters.

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/elements.hpp"
#include "base/pieces.hpp"
#include "base/strides.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/exporters/dynamo/dynamo.hpp"
#include "import/preparation/exporters/layers.hpp"
#include "ops/constant.hpp"

namespace taut::dynamo {
namespace {

using Kind = TorchSource::Kind;

/// The parameters from which the reader's operand was computed, if it is not the merged tensor
/// itself after an op that changed nothing. A parameter that has gone without a trace shows that
/// the results of equal ones were merged, as those of 1 + weight in each new norm are.
Names origins_of_merged(const onnx::Node& reader, const TorchSource& source,
                        const onnx::Initializer& merged, const TorchModule& module) {
  const bool is_formula = module.is_made_of_parameters(merged.name);
  if (module.lost.empty() || is_filled_by_rule(source.name) || !is_uniform(merged.tensor()) ||
      (!is_formula && module.signature.kind_of(merged.name) != Kind::parameter))
    return {};
  Names origins = module.lost;
  std::erase_if(origins,
                [&](const std::string& lost) { return owner_of(lost) != module_of(reader); });
  return origins.empty() && is_formula ? module.folded.at(merged.name) : origins;
}

/// Such an op has no other floats that it could have read.
bool cuts_or_rearranges(const onnx::Node& node) {
  return only_rearranges(node) || is_op(node, "Split");
}

/// Once equal tensors are merged, so are the equal nodes that cut them up. Each module that has
/// lost a parameter gets a node of its own again.
void copy_shared_views(onnx::Model& model, const TorchModule& module) {
  if (module.lost.empty()) return;
  ModelEditor editor(model);
  for (const onnx::Node& node : model.graph.nodes) {
    if (!cuts_or_rearranges(node) || node.inputs.empty() || !editor.find_float(node.inputs[0]))
      continue;
    std::map<std::string_view, std::vector<Reader>> by_module;
    for (const std::string& output : node.outputs) {
      for (const Reader& reader : editor.readers(output))
        by_module[module_of(*reader.node)].push_back(reader);
    }
    size_t sharing = by_module.size();
    for (const auto& [path, readers] : by_module) {
      if (sharing < 2 || std::ranges::count(module.lost, path, owner_of) == 0) continue;
      --sharing;
      onnx::Node copy = {
          .op_type = node.op_type, .inputs = node.inputs, .attributes = node.attributes};
      for (const std::string& output : node.outputs) {
        copy.outputs.push_back(editor.fresh_name(output));
        for (const auto& [reader, slot] : readers) {
          if (reader->inputs[slot] == output) reader->inputs[slot] = copy.outputs.back();
        }
      }
      editor.add_before(node, std::move(copy));
    }
  }
  std::move(editor).finish();
}

TorchSource source_of(const Reader& reader, const onnx::Initializer& merged,
                      const ModelEditor& graph, const TorchModule& module) {
  const onnx::Node& node = *reader.node;
  TorchSource source = module.signature.source_of(node, reader.slot);
  if (source.kind != Kind::unknown || reader.slot != 0 || graph.readers(merged.name).size() < 2 ||
      !cuts_or_rearranges(node))
    return source;
  const Names displaced = module.displaced_by(merged.name, reader, graph);
  return displaced.size() == 1 ? TorchSource{Kind::parameter, displaced[0]} : source;
}

/// The source whose readers go on reading the tensor under its name, if any do.
std::optional<TorchSource> owner_of_name(const std::string& name,
                                         const std::vector<TorchSource>& sources,
                                         const GraphSignature& signature) {
  TorchSource named = {signature.kind_of(name), name};
  if (named.kind == Kind::unknown) {
    const auto same = std::ranges::find(sources, name, &TorchSource::name);
    if (same != sources.end()) return *same;
    return sources.empty() ? std::nullopt : std::optional(sources[0]);
  }
  if (std::ranges::count(sources, named) > 0) return named;
  // A kernel keeps its name when a BatchNorm is folded into it, but the reader then names the norm.
  const auto folded = std::ranges::find(sources, Kind::folded_norm, &TorchSource::kind);
  return folded == sources.end() ? std::nullopt : std::optional(*folded);
}

/// Returns the names of the new tensors.
Names split_one(const onnx::Initializer& merged, ModelEditor& editor, TorchModule& module) {
  const GraphSignature& signature = module.signature;
  const ReaderList& all = editor.readers(merged.name);
  std::vector<Reader> readers;
  std::vector<TorchSource> sources;
  for (const Reader& reader : all) {
    const TorchSource source = source_of(reader, merged, editor, module);
    if (source.kind == Kind::unknown ||
        (source.kind == Kind::computed &&
         origins_of_merged(*reader.node, source, merged, module).empty()))
      continue;
    readers.push_back(reader);
    sources.push_back(source);
  }
  std::vector<std::pair<TorchSource, std::string>> homes;
  if (const auto owner = owner_of_name(merged.name, sources, signature)) {
    homes.emplace_back(*owner, merged.name);
  } else if (!all.empty() && readers.size() == all.size() && !editor.is_output(merged.name)) {
    editor.remove_initializer(merged.name);
  }

  Names added;
  for (size_t i = 0; i < readers.size(); ++i) {
    const auto& [node, slot] = readers[i];
    const TorchSource& source = sources[i];
    auto home = std::ranges::find(homes, source, &std::pair<TorchSource, std::string>::first);
    if (home == homes.end()) {
      // Only a tensor in the module's own layout takes the module's name.
      const bool is_as_it_was =
          !is_made_up(merged.name) && signature.kind_of(source.name) == source.kind;
      const std::string& name = added.emplace_back(editor.fresh_name(
          is_as_it_was ? source.name : fmt::format("{}/{}", label_of(*node), slot)));
      editor.add_initializer(name, merged.tensor());
      if (source.kind == Kind::computed)
        module.folded[name] = origins_of_merged(*node, source, merged, module);
      home = homes.emplace(home, source, name);
    }
    node->inputs[slot] = home->second;
  }
  return added;
}

/// The name that the bias of a convolution or a Gemm had, if it had one.
std::optional<std::string> dropped_bias(const onnx::Node& node, const GraphSignature& signature) {
  const TorchSource bias = signature.source_of(node, 2);
  if (bias.kind == Kind::parameter) return bias.name;
  // This is what the exporter calls the shift of a folded BatchNorm, unless that is zero.
  if (bias.kind == Kind::folded_norm && !signature.parameters_of(node).empty())
    return node.inputs[1] + "_bias";
  return std::nullopt;
}

/// The first slice along an axis, if all slices are equal.
std::optional<Tensor> repeated_slice(const Tensor& tensor, size_t axis) {
  Shape shape = tensor.shape();
  const int64_t count = std::exchange(shape[axis], 1);
  if (count < 2) return std::nullopt;
  const size_t run = size_of(tensor.dtype()) * AroundAxis(shape, static_cast<int>(axis)).inner;
  const std::string_view bytes = bytes_of(tensor);
  Tensor slice(tensor.dtype(), shape);
  for (size_t at = 0; at < static_cast<size_t>(slice.byte_size()); at += run) {
    const std::string_view block = bytes.substr(at * count, run * count);
    if (!are_same_bytes(block.substr(0, block.size() - run), block.substr(run)))
      return std::nullopt;
    copy_in_pieces(block.substr(0, run), static_cast<char*>(slice.mutable_data()) + at);
  }
  return slice;
}

}  // namespace

void split_merged(onnx::Model& model, TorchModule& module, Findings& findings) {
  copy_shared_views(model, module);
  ModelEditor editor(model);
  Names split;
  for (const onnx::Initializer* merged : editor.floats()) {
    for (const std::string& name : split_one(*merged, editor, module)) {
      findings.remarks[name] = fmt::format("was merged with \"{}\"", merged->name);
      split.push_back(name);
      std::erase(module.lost, name);
    }
  }
  std::move(editor).finish();
  module.drop_found_from_lost();
  findings.add_repair(apart_again, split);
}

void restore_zero_biases(onnx::Model& model, const TorchModule& module, Findings& findings) {
  ModelEditor editor(model);
  std::map<std::string, std::string> restored;
  Names names;
  for (const onnx::Initializer* weight : editor.floats()) {
    for (const auto& [node, slot] : editor.readers(weight->name)) {
      if (slot != 1 || is_op(*node, "MatMul") || has_bias_input(*node)) continue;
      const std::optional<int64_t> width = output_width(*node, weight->tensor().shape());
      const std::optional<std::string> bias =
          width ? dropped_bias(*node, module.signature) : std::nullopt;
      if (!bias) continue;
      std::string& name = restored[*bias];
      if (name.empty()) {
        name = names.emplace_back(editor.fresh_name(*bias));
        editor.add_initializer(name, Tensor(weight->tensor().dtype(), Shape{*width}));
        findings.remarks[name] = "was dropped for being zero";
      }
      node->inputs.resize(2);
      node->inputs.push_back(name);
    }
  }
  std::move(editor).finish();
  findings.add_repair(biases_back, names);
}

void undo_broadcasts(onnx::Model& model, const TorchModule& module, Findings& findings) {
  ModelEditor editor(model);
  Names names;
  for (onnx::Initializer* each : editor.floats()) {
    const std::string& name = each->name;
    const ReaderList& readers = editor.readers(name);
    const auto reads_result = [&](const Reader& reader) {
      const Kind kind = module.signature.source_of(*reader.node, reader.slot).kind;
      return !is_kernel(reader) && (kind == Kind::computed || kind == Kind::unknown);
    };
    if (!module.is_made_of_parameters(name) || readers.empty() || each->tensor().size() == 0 ||
        !std::ranges::all_of(readers, reads_result))
      continue;
    const Shape shape = each->tensor().shape();
    // A fresh parameter may be the same all over, and then only a broadcast over the batch is sure.
    const std::string made_as = module.signature.source_of(*readers[0].node, readers[0].slot).name;
    const bool was_broadcast = made_as.starts_with("expand") || made_as.starts_with("repeat");
    const size_t axes = is_uniform(each->tensor()) ? size_t{was_broadcast} : shape.size();
    Tensor value = each->tensor();
    for (size_t axis = 0; axis < axes && axis + 1 < shape.size(); ++axis)
      value = repeated_slice(value, axis).value_or(value);
    if (value.shape() == shape) continue;
    const std::string sizes = editor.fresh_name(name + ".shape");
    editor.add_node(onnx::constant_node(sizes, Tensor({std::ssize(shape)}, shape)));
    editor.store_as(*each, value,
                    {.op_type = "Expand",
                     .inputs = {name, sizes},
                     .outputs = {editor.fresh_name(name + ".expanded")}});
    names.push_back(name);
  }
  std::move(editor).finish();
  findings.add_repair("parameters that were stored once for each sample are one again", names);
}

}  // namespace taut::dynamo
