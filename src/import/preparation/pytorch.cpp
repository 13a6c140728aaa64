#include "import/preparation/pytorch.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "formats/onnx_metadata.hpp"

namespace taut {
namespace {

/// Empty unless `text` has `start`. Without `end` after that, it is all the rest.
std::string_view between(std::string_view text, std::string_view start, std::string_view end) {
  const size_t at = text.find(start);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find(end));
}

std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(pieces.back().size() + separator.size(), text.size()));
  }
  return pieces;
}

/// The PyTorch op that a node was made from, read from such as
/// "%y : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%x, 1), kwargs =
/// {})".
struct TorchCall {
  explicit TorchCall(const onnx::Node& node) {
    const std::string_view text = onnx::metadata(node, "pkg.torch.onnx.fx_node");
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
  /// -1 for a constant that is no argument.
  int argument;
};

constexpr Route routes[] = {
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
    {"prelu", "PRelu"},
    {"conv", "Conv"},
    {"conv", "ConvTranspose"},
    {"instance_norm", "InstanceNormalization"},
    {"batch_norm", "BatchNormalization"},
    {"expand", "Expand"},
    {"slice", "Slice"},
    {"view", "Reshape"},
};

/// Such as "conv" for conv2d and conv_transpose1d.
std::string_view family_of(std::string_view op) {
  if (op.starts_with("conv")) return "conv";
  return op.find("batch_norm") == std::string_view::npos ? op : "batch_norm";
}

/// "x" for "%x" and for "[%x]". Empty for a number or the like.
std::string_view traced_name(std::string_view argument) {
  const std::string_view name = between(argument, "%", "]");
  return name.substr(0, name.find(','));
}

/// "x" for "x_12"; nothing if it has no such ending.
std::optional<std::string_view> without_number(std::string_view name) {
  const size_t end = name.find_last_not_of("0123456789");
  if (end == std::string_view::npos || end + 1 == name.size() || name[end] != '_')
    return std::nullopt;
  return name.substr(0, end);
}

}  // namespace

bool is_detach(const onnx::Node& node) {
  const std::string_view op = TorchCall(node).op;
  return op == "detach" || op == "detach_";
}

bool was_training_batch_norm(const onnx::Node& node) {
  const TorchCall call(node);
  return family_of(call.op) == "batch_norm" && call.arguments.size() > 5 &&
         call.arguments[5] == "True";
}

std::optional<int64_t> padding_index(const onnx::Node& node) {
  const TorchCall call(node);
  int64_t index = -1;
  if (call.op == "embedding" && call.arguments.size() > 2) {
    std::from_chars(call.arguments[2].begin(), call.arguments[2].end(), index);
  }
  return index >= 0 ? std::optional(index) : std::nullopt;
}

bool is_made_up(std::string_view name) {
  return name.starts_with("onnx::") || name.starts_with('/') || without_number(name) == "val" ||
         name.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_from_torchscript(const onnx::Model& model) {
  const auto is_scoped = [](const onnx::Node& node) { return node.name.starts_with('/'); };
  return model.producer_name == "pytorch" && std::ranges::any_of(model.graph.nodes, is_scoped);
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

bool reads_computed(const onnx::Node& node, std::string_view name) {
  const auto makes_it = [&](std::string_view op) { return name.starts_with(op); };
  const auto names_it = [&](std::string_view argument) { return traced_name(argument) == name; };
  return std::ranges::any_of(TorchCall(node).arguments, names_it) &&
         std::ranges::none_of(
             std::array{"arange", "eye", "full", "new_", "ones", "scalar_tensor", "tri", "zeros"},
             makes_it);
}

std::vector<std::string> attention_without_its_dropout(const onnx::Graph& graph) {
  std::vector<std::string> names;
  for (const onnx::Node& node : graph.nodes) {
    const TorchCall call(node);
    if (call.op != "scaled_dot_product_attention" || call.arguments.size() < 5 ||
        call.arguments[4] == "0.0")
      continue;
    if (node.op_type == "Dropout") return {};
    if (node.op_type == "Softmax" || node.op_type == "Attention") names.push_back(node.name);
  }
  return names;
}

// Each line is such as "p_fc_weight: PARAMETER target='fc.weight'".
Signature::Signature(const onnx::Model& model) {
  const std::string_view text =
      onnx::metadata(model.graph, "pkg.torch.export.ExportedProgram.graph_signature");
  for (const std::string_view line : pieces_of(text.substr(0, text.find("# outputs")), "\n")) {
    const std::string name(between(line, "target='", "'"));
    if (name.empty()) continue;
    const std::string_view kind = between(line, ": ", " ");
    tensors_[name] = kind == "PARAMETER" ? Source::Kind::parameter
                     : kind == "BUFFER"  ? Source::Kind::buffer
                                         : Source::Kind::constant;
    names_.emplace(line.substr(0, line.find(':')), name);
  }
}

Source::Kind Signature::kind_of(const std::string& name) const {
  return tensors_.contains(name) ? tensors_.at(name) : Source::Kind::unknown;
}

std::vector<std::string> Signature::names_of(Source::Kind kind) const {
  std::vector<std::string> names;
  for (const auto& [name, its_kind] : tensors_) {
    if (its_kind == kind) names.push_back(name);
  }
  return names;
}

Source Signature::resolve(std::string_view argument) const {
  const std::string_view traced = traced_name(argument);
  if (traced.empty()) return {Source::Kind::constant};
  const auto found = names_.find(traced);
  if (found == names_.end()) return {Source::Kind::computed, std::string(traced)};
  return {tensors_.at(found->second), found->second};
}

Source Signature::source_of(const onnx::Node& reader, size_t slot) const {
  const TorchCall call(reader);
  const std::string_view op = family_of(call.op), type = reader.op_type;
  const auto argument = [&](size_t index) {
    return index < call.arguments.size() ? resolve(call.arguments[index])
                                         : Source{Source::Kind::constant};
  };
  for (const Route& route : routes) {
    if (route.torch_op == op && route.onnx_op == type && route.slot == slot)
      return argument(route.argument);
  }
  if (std::ranges::count(same_order, std::pair(op, type)) > 0) return argument(slot);

  const bool is_folded = op == "batch_norm" && (type.starts_with("Conv") || type == "Gemm");
  const bool is_packed = (type == "LSTM" || type == "GRU" || type == "RNN") && slot <= 3;
  if (op.empty() || slot == 0 || (!is_folded && !is_packed)) return {};
  std::string parts = std::to_string(slot);
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (argument(i).kind == Source::Kind::parameter) parts += ' ' + argument(i).name;
  }
  return {is_folded ? Source::Kind::folded_norm : Source::Kind::packed, parts};
}

std::vector<std::string> Signature::lost_parameters(const onnx::Graph& graph) const {
  std::set<std::string> traced;
  for (const onnx::Initializer& initializer : graph.initializers) traced.insert(initializer.name);
  for (const onnx::Node& node : graph.nodes) {
    for (const std::string_view argument : TorchCall(node).arguments) {
      const Source source = resolve(argument);
      if (source.kind != Source::Kind::parameter) continue;
      traced.insert(source.name);
      traced.insert(std::string(module_of(node)).append(".").append(leaf_of(source.name)));
    }
  }
  std::vector<std::string> lost = names_of(Source::Kind::parameter);
  std::erase_if(lost, [&](const std::string& name) { return traced.contains(name); });
  return lost;
}

bool has_lost_detach(const onnx::Graph& graph) {
  const auto reads_one = [](const onnx::Node& node) {
    return std::ranges::any_of(TorchCall(node).arguments, [](std::string_view argument) {
      return argument.starts_with("%detach");
    });
  };
  return std::ranges::any_of(graph.nodes, reads_one) &&
         std::ranges::none_of(graph.nodes, is_detach);
}

}  // namespace taut
