#include "import/preparation/pytorch.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "formats/onnx_metadata.hpp"
#include "formats/onnx_schema.hpp"
#include "formats/protobuf.hpp"
#include "import/preparation/name_parts.hpp"

namespace taut {
namespace {

constexpr std::string_view call_key = "pkg.torch.onnx.fx_node";

/// Returns the text between `start` and `end`: empty without `start`, all the rest without `end`.
std::string_view between(std::string_view text, std::string_view start, std::string_view end) {
  const size_t at = text.find(start);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find(end));
}

/// The PyTorch op that a node was made from, read from such as
/// "%y : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%x, 1), kwargs =
/// {})".
struct TorchCall {
  explicit TorchCall(const onnx::Node& node) {
    const std::string_view text = onnx::metadata(node, call_key);
    op = between(text, "target=torch.ops.aten.", ".");
    arguments = pieces_of(between(text, "(args = (", "), kwargs"), ", ");
  }

  std::string_view op;
  std::vector<std::string_view> arguments;
};

/// Where an argument of a PyTorch op ends up.
struct Route {
  std::string_view torch_op, onnx_op;
  size_t slot;
  /// The argument's index, or -1 for a constant that is no argument.
  int argument;
};

constexpr Route routes[] = {
    {"einsum", "Einsum", 0, 1},
    {"einsum", "Einsum", 1, 2},
    {"linear", "MatMul", 1, 1},
    {"linear", "Gemm", 1, 1},
    {"linear", "Gemm", 2, 2},
    {"linear", "Add", 1, 2},
    {"linear", "Transpose", 0, 1},
    {"addmm", "Gemm", 1, 2},
    {"addmm", "Gemm", 2, 0},
    {"embedding", "Gather", 0, 0},
    {"index", "GatherND", 0, 0},
    {"layer_norm", "LayerNormalization", 1, 2},
    {"layer_norm", "LayerNormalization", 2, 3},
    {"rms_norm", "RMSNormalization", 1, 2},
    {"rms_norm", "Mul", 1, 2},
    {"group_norm", "InstanceNormalization", 1, -1},
    {"group_norm", "InstanceNormalization", 2, -1},
    {"group_norm", "GroupNormalization", 1, 2},
    {"group_norm", "GroupNormalization", 2, 3},
    {"group_norm", "Mul", 1, 2},
    {"group_norm", "Add", 1, 3},
};

/// Pairs of ops that take their operands in the same order.
constexpr std::pair<std::string_view, std::string_view> same_order[] = {
    {"add", "Add"},
    {"sub", "Sub"},
    {"mul", "Mul"},
    {"div", "Div"},
    {"pow", "Pow"},
    {"matmul", "MatMul"},
    {"mm", "MatMul"},
    {"bmm", "MatMul"},
    {"maximum", "Max"},
    {"minimum", "Min"},
    {"where", "Where"},
    {"prelu", "PRelu"},
    {"conv", "Conv"},
    {"conv", "ConvTranspose"},
    {"instance_norm", "InstanceNormalization"},
    {"batch_norm", "BatchNormalization"},
    {"expand", "Expand"},
    {"slice", "Slice"},
    {"view", "Reshape"},
};

/// Returns the op's family, such as "conv" for conv2d and conv_transpose1d.
std::string_view family_of(std::string_view op) {
  if (op.starts_with("conv")) return "conv";
  return op.find("batch_norm") == std::string_view::npos ? op : "batch_norm";
}

/// Returns "x" for "%x" and for "[%x]", and "" for a number or the like.
std::string_view traced_name(std::string_view argument) {
  const std::string_view name = between(argument, "%", "]");
  return name.substr(0, name.find(','));
}

}  // namespace

bool is_detach(const onnx::Node& node) {
  const std::string_view op = TorchCall(node).op;
  return op == "detach" || op == "detach_";
}

onnx::Node detach_node(const std::string& input, const std::string& output) {
  protobuf::Message property, fields;
  property.add(onnx::PropertyField::key, call_key);
  property.add(onnx::PropertyField::value,
               std::string_view("call_function[target=torch.ops.aten.detach.default]"));
  fields.add(onnx::NodeField::metadata_props, property);
  return {
      .op_type = "Identity", .inputs = {input}, .outputs = {output}, .unknown = fields.flatten()};
}

bool was_training_batch_norm(const onnx::Node& node) {
  const TorchCall call(node);
  return family_of(call.op) == "batch_norm" && call.arguments.size() > 5 &&
         call.arguments[5] == "True";
}

std::optional<int64_t> padding_index(const onnx::Node& node) {
  const TorchCall call(node);
  int64_t index = -1;
  const std::string_view text = call.op == "embedding" && call.arguments.size() > 2
                                    ? call.arguments[2]
                                    : onnx::metadata(node, onnx::padding_index_key);
  std::from_chars(text.begin(), text.end(), index);
  return index >= 0 ? std::optional(index) : std::nullopt;
}

bool is_made_up(std::string_view name) {
  return name.starts_with("onnx::") || name.starts_with('/') || without_number(name) == "val" ||
         name.find_first_not_of("0123456789") == std::string_view::npos;
}

bool has_torch_call(const onnx::Node& node) { return !onnx::metadata(node, call_key).empty(); }

bool is_same_call(const onnx::Node& a, const onnx::Node& b) {
  return onnx::metadata(a, call_key) == onnx::metadata(b, call_key);
}

std::vector<std::string> traced_arguments(const onnx::Node& node) {
  std::vector<std::string> names;
  const TorchCall call(node);
  for (const std::string_view argument : call.arguments) {
    if (const std::string_view name = traced_name(argument); !name.empty())
      names.emplace_back(name);
  }
  return names;
}

// A node is named after the path of its module, and later calls get a number: "/fc_1/MatMul".
bool is_later_call(const onnx::Node& later, const onnx::Node& first) {
  const auto is_same = [](std::string_view x, std::string_view y) {
    return x == y || without_number(x) == y;
  };
  const auto path = pieces_of(later.name, "/"), first_path = pieces_of(first.name, "/");
  return later.name.starts_with('/') && std::ranges::equal(path, first_path, is_same) &&
         path.back() == first_path.back();
}

std::string_view module_of(const onnx::Node& node) {
  // The scopes begin with "" for the whole, and end with the node's module and then its own name.
  const auto scopes = pieces_of(onnx::metadata(node, "pkg.torch.onnx.name_scopes"), "', '");
  return scopes.size() < 3 ? "" : scopes.end()[-2];
}

bool is_filled_by_rule(std::string_view name) {
  return std::ranges::any_of(
      std::array{"arange", "eye", "full", "new_", "ones", "scalar_tensor", "tri", "zeros"},
      [&](std::string_view op) { return name.starts_with(op); });
}

bool reads_computed(const onnx::Node& node, std::string_view name) {
  return std::ranges::count(traced_arguments(node), name) > 0 && !is_filled_by_rule(name);
}

double attention_dropout(const onnx::Node& node) {
  const TorchCall call(node);
  double rate = 0;
  if (call.op == "scaled_dot_product_attention" && call.arguments.size() > 4)
    std::from_chars(call.arguments[4].begin(), call.arguments[4].end(), rate);
  return rate;
}

// The list is written as Python would: "['fc.weight', 'val_1']".
std::vector<std::string> folded_from(const onnx::ValueInfo& value) {
  const auto names = pieces_of(
      between(onnx::metadata(value, "pkg.onnxscript.optimizer.folded_from"), "['", "']"), "', '");
  return {names.begin(), names.end()};
}

// Each line looks like "p_fc_weight: PARAMETER target='fc.weight'".
GraphSignature::GraphSignature(const onnx::Model& model) {
  const std::string_view text =
      onnx::metadata(model.graph, "pkg.torch.export.ExportedProgram.graph_signature");
  for (const std::string_view line : pieces_of(text.substr(0, text.find("# outputs")), "\n")) {
    const std::string name(between(line, "target='", "'"));
    if (name.empty()) continue;
    const std::string_view kind = between(line, ": ", " ");
    tensors_[name] = kind == "PARAMETER" ? TorchSource::Kind::parameter
                     : kind == "BUFFER"  ? TorchSource::Kind::buffer
                                         : TorchSource::Kind::constant;
    names_.emplace(line.substr(0, line.find(':')), name);
  }
}

TorchSource::Kind GraphSignature::kind_of(const std::string& name) const {
  return tensors_.contains(name) ? tensors_.at(name) : TorchSource::Kind::unknown;
}

std::vector<std::string> GraphSignature::names_of(TorchSource::Kind kind) const {
  std::vector<std::string> names;
  for (const auto& [name, its_kind] : tensors_) {
    if (its_kind == kind) names.push_back(name);
  }
  return names;
}

TorchSource GraphSignature::resolve(std::string_view argument) const {
  const std::string_view traced = traced_name(argument);
  if (traced.empty()) return {TorchSource::Kind::constant};
  const auto found = names_.find(traced);
  if (found == names_.end()) return {TorchSource::Kind::computed, std::string(traced)};
  return {tensors_.at(found->second), found->second};
}

TorchSource GraphSignature::source_of(const onnx::Node& reader, size_t slot) const {
  const TorchCall call(reader);
  const std::string_view op = family_of(call.op), type = reader.op_type;
  const auto argument = [&](size_t index) {
    return index < call.arguments.size() ? resolve(call.arguments[index])
                                         : TorchSource{TorchSource::Kind::constant};
  };
  for (const Route& route : routes) {
    if (route.torch_op == op && route.onnx_op == type && route.slot == slot)
      return argument(route.argument);
  }
  if (std::ranges::count(same_order, std::pair(op, type)) > 0) return argument(slot);
  // The optimiser leaves out the empty tensors of a list.
  if (op == "cat" && type == "Concat" && traced_arguments(reader).size() == reader.inputs.size())
    return argument(slot);

  const bool is_folded = op == "batch_norm" && (type.starts_with("Conv") || type == "Gemm");
  const bool is_packed = (type == "LSTM" || type == "GRU" || type == "RNN") && slot <= 3;
  if (op.empty() || slot == 0 || (!is_folded && !is_packed)) return {};
  std::string parts = std::to_string(slot);
  for (const std::string& name : parameters_of(reader)) parts += ' ' + name;
  return {is_folded ? TorchSource::Kind::folded_norm : TorchSource::Kind::packed, parts};
}

std::vector<std::string> GraphSignature::parameters_of(const onnx::Node& node) const {
  std::vector<std::string> names;
  const TorchCall call(node);
  for (const std::string_view argument : call.arguments) {
    if (const TorchSource source = resolve(argument); source.kind == TorchSource::Kind::parameter)
      names.push_back(source.name);
  }
  return names;
}

std::vector<std::string> GraphSignature::lost_parameters(const onnx::Graph& graph) const {
  std::set<std::string> traced;
  for (const onnx::Initializer& initializer : graph.initializers) traced.insert(initializer.name);
  for (const onnx::Node& node : graph.nodes) {
    for (const std::string& name : parameters_of(node)) {
      traced.insert(name);
      traced.insert(std::string(module_of(node)).append(".").append(leaf_of(name)));
    }
  }
  std::vector<std::string> lost = names_of(TorchSource::Kind::parameter);
  std::erase_if(lost, [&](const std::string& name) { return traced.contains(name); });
  return lost;
}

}  // namespace taut
