// Undoes what dynamo's optimiser does to parameters.

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/elements.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/exporters/dynamo/dynamo.hpp"
#include "import/preparation/exporters/layers.hpp"
#include "ops/constant.hpp"

namespace taut::dynamo {
namespace {

using Kind = Source::Kind;

/// Whether the reader's source may be another tensor than the one that it now reads.
bool tells_apart(const Source& source, const onnx::Initializer& merged, const Module& module) {
  if (source.kind != Kind::computed) return source.kind != Kind::unknown;
  // Something computed may be this very tensor, after an op that changed nothing. But if a
  // parameter has gone without a trace, it was the same formula of equal ones, such as 1 + weight
  // in each norm.
  return module.is_made_of_parameters(merged.name) && !module.lost.empty() &&
         !is_filled_by_rule(source.name) && is_uniform(merged.tensor());
}

/// The source whose readers go on reading the tensor under its name, if any do.
std::optional<Source> owner_of_name(const std::string& name, const std::vector<Source>& sources,
                                    const Signature& signature) {
  const Source named = {signature.kind_of(name), name};
  if (named.kind == Kind::unknown)
    return sources.empty() ? std::nullopt : std::optional(sources[0]);
  if (std::ranges::count(sources, named) > 0) return named;
  // A kernel keeps its name when a BatchNorm is folded into it, but the reader then names the norm.
  const auto folded = std::ranges::find(sources, Kind::folded_norm, &Source::kind);
  return folded == sources.end() ? std::nullopt : std::optional(*folded);
}

/// Returns the names of the new tensors.
Names split_one(const onnx::Initializer& merged, ModelEditor& editor, Module& module) {
  const Signature& signature = module.signature;
  const ReaderList& all = editor.readers(merged.name);
  std::vector<Reader> readers;
  std::vector<Source> sources;
  for (const Reader& reader : all) {
    const Source source = signature.source_of(*reader.node, reader.slot);
    if (!tells_apart(source, merged, module)) continue;
    readers.push_back(reader);
    sources.push_back(source);
  }
  std::vector<std::pair<Source, std::string>> homes;
  if (const auto owner = owner_of_name(merged.name, sources, signature)) {
    homes.emplace_back(*owner, merged.name);
  } else if (!all.empty() && readers.size() == all.size() && !editor.is_output(merged.name)) {
    editor.remove_initializer(merged.name);
  }

  Names added;
  for (size_t i = 0; i < readers.size(); ++i) {
    const auto& [node, slot] = readers[i];
    const Source& source = sources[i];
    auto home = std::ranges::find(homes, source, &std::pair<Source, std::string>::first);
    if (home == homes.end()) {
      // Only a tensor in the module's own layout takes the module's name.
      const bool is_as_it_was =
          !is_made_up(merged.name) && signature.kind_of(source.name) == source.kind;
      const std::string& name = added.emplace_back(editor.fresh_name(
          is_as_it_was ? source.name : fmt::format("{}/{}", label_of(*node), slot)));
      editor.add_initializer(name, merged.tensor());
      if (source.kind == Kind::computed) module.folded[name] = module.folded.at(merged.name);
      home = homes.emplace(home, source, name);
    }
    node->inputs[slot] = home->second;
  }
  return added;
}

/// The name that the bias of a convolution or a Gemm had, if it had one.
std::optional<std::string> dropped_bias(const onnx::Node& node, const Signature& signature) {
  const Source bias = signature.source_of(node, 2);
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
  size_t run = size_of(tensor.dtype());
  for (size_t later = axis + 1; later < shape.size(); ++later) run *= shape[later];
  const std::string_view bytes = bytes_of(tensor);
  Tensor slice(tensor.dtype(), shape);
  for (size_t at = 0; at < static_cast<size_t>(slice.byte_size()); at += run) {
    const std::string_view block = bytes.substr(at * count, run * count);
    if (!block.starts_with(block.substr(run))) return std::nullopt;
    std::memcpy(static_cast<char*>(slice.mutable_data()) + at, block.data(), run);
  }
  return slice;
}

}  // namespace

void split_merged(onnx::Model& model, Module& module, Findings& findings) {
  ModelEditor editor(model);
  Names split;
  for (const onnx::Initializer* merged : editor.floats()) {
    for (const std::string& name : split_one(*merged, editor, module)) {
      findings.remarks[name] = fmt::format("was merged with \"{}\"", merged->name);
      split.push_back(name);
    }
  }
  std::move(editor).finish();
  findings.add_repair(apart_again, split);
}

void restore_zero_biases(onnx::Model& model, const Module& module, Findings& findings) {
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

void undo_broadcasts(onnx::Model& model, const Module& module, Findings& findings) {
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
