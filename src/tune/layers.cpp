#include "tune/layers.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "import/lowering.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/pytorch.hpp"
#include "tune/products.hpp"

namespace taut {
namespace {

/// TorchScript calls a node "/layers.0/attention/q_proj/MatMul".
std::string path_of(const onnx::Node& reader) {
  if (!module_of(reader).empty()) return std::string(module_of(reader));
  const size_t end = reader.name.rfind('/');
  if (!reader.name.starts_with('/') || end == 0) return "";
  std::string path = reader.name.substr(1, end - 1);
  std::ranges::replace(path, '/', '.');
  return path;
}

std::string path_of(const std::string& weight) {
  if (is_made_up(weight)) return "";
  // onnxruntime's builder names a weight after its layer and its op.
  if (const size_t op = weight.rfind(".MatMul.weight"); op != std::string::npos)
    return weight.substr(0, op);
  return leaf_of(weight).starts_with("weight") && weight != leaf_of(weight)
             ? std::string(owner_of(weight))
             : weight;
}

void follow_readers(const ModelEditor& editor, const NameCounts& definitions, Layer& layer) {
  // The tensors that show the weight, and how.
  std::vector<std::pair<std::string, Layer::Use>> views = {
      {layer.weight, {nullptr, false, layer.dtype}}};
  const bool is_matrix = layer.shape.size() == 2;
  for (size_t i = 0; i < views.size(); ++i) {
    const auto [name, view] = views[i];
    layer.has_other_readers |= editor.is_output(name) || (i > 0 && definitions.at(name) > 1);
    for (const auto& [node, slot] : editor.readers(name)) {
      if (node->outputs.empty() || is_op(*node, "Shape")) continue;
      Layer::Use next = {node, view.is_transposed, view.dtype};
      if (is_op(*node, "Identity") || is_op(*node, "Cast") ||
          (is_op(*node, "Transpose") && is_matrix)) {
        next.is_transposed ^=
            is_op(*node, "Transpose") && node->attribute_or("perm", Ints{1, 0}) == Ints{1, 0};
        next.dtype =
            onnx::dtype_from_code(node->attribute_or<int64_t>("to", 0)).value_or(view.dtype);
        const std::string& output = node->outputs[0];
        // A name repeats only if the nodes form a cycle, which the importer will refuse.
        if (std::ranges::none_of(views, [&](const auto& seen) { return seen.first == output; }))
          views.emplace_back(output, next);
        continue;
      }
      const bool is_product = is_op(*node, "MatMul") || is_op(*node, "Gemm");
      const bool gathers = is_op(*node, "Gather") && slot == 0;
      next.is_transposed ^= node->attribute_or<int64_t>("transB", 0) != 0;
      if (is_matrix &&
          (is_product ? slot == 1 : gathers && node->attribute_or<int64_t>("axis", 0) == 0)) {
        layer.sites.push_back(next);
      } else {
        layer.has_other_readers = true;
      }
      layer.is_embedding |= gathers && is_matrix;
      if (layer.path.empty()) layer.path = path_of(*node);
    }
  }
  if (layer.path.empty()) layer.path = layer.weight;
}

/// Adds a layer if products read these bytes as their weight. Any other reader is a tied table.
void add_packed_layer(const ModelEditor& editor, const std::string& bytes,
                      const std::unordered_map<std::string, DType>& dtypes,
                      std::vector<Layer>& layers) {
  Layer layer = {.weight = bytes, .is_quantized = true, .is_multiplied = true};
  for (const auto& [node, slot] : editor.readers(bytes)) {
    if (!is_packed_product(qualified_op(*node)) || slot != 1 || node->inputs.size() < 3 ||
        node->outputs.empty() || node->attribute_or<int64_t>("transB", 1) == 0) {
      layer.is_embedding = true;
      continue;
    }
    if (dtypes.contains(node->inputs[2])) layer.dtype = dtypes.at(node->inputs[2]);
    layer.shape = {node->attribute_or<int64_t>("K", 0), node->attribute_or<int64_t>("N", 0)};
    layer.sites.push_back({node, false, layer.dtype});
    layer.path = path_of(*node).empty() ? path_of(bytes) : path_of(*node);
  }
  if (layer.sites.empty() || std::ranges::min(layer.shape) <= 0) return;
  if (layer.path.empty()) layer.path = bytes;
  layer.matrices = {1, layer.shape[0], layer.shape[1], true};
  layers.push_back(std::move(layer));
}

/// The floats that DynamicQuantizeLinear has rounded, by the name of its result.
using Unrounded = std::unordered_map<std::string, std::string>;

Unrounded find_unrounded(onnx::Graph& main) {
  Unrounded found;
  for_each_graph(main, [&](const onnx::Graph& graph) {
    for (const onnx::Node& node : graph.nodes) {
      if (is_op(node, "DynamicQuantizeLinear") && !node.inputs.empty() && !node.outputs.empty())
        found[node.outputs[0]] = node.inputs[0];
    }
  });
  return found;
}

/// Returns the node if it is of this op and the only reader of the other's result, or else null.
const onnx::Node* only_reader(const ModelEditor& editor, const onnx::Node* node,
                              std::string_view op) {
  if (!node || node->outputs.empty()) return nullptr;
  const ReaderList& readers = editor.readers(node->outputs[0]);
  return readers.size() == 1 && qualified_op(*readers[0].node) == op ? readers[0].node : nullptr;
}

/// Recognises a product of dynamic quantisation, whose activations are rounded as it runs.
std::optional<Layer::Use> integer_site(const ModelEditor& editor, const Unrounded& unrounded,
                                       const onnx::Node& product) {
  const std::string op = qualified_op(product);
  if (op == "com.microsoft.DynamicQuantizeMatMul") return Layer::Use{&product};
  const onnx::Node* scaled = op == "com.microsoft.MatMulIntegerToFloat" ? &product : nullptr;
  if (op == "MatMulInteger")
    scaled = only_reader(editor, only_reader(editor, &product, "Cast"), "Mul");
  if (!scaled || !unrounded.contains(product.inputs[0])) return std::nullopt;
  return Layer::Use{.node = scaled, .unrounded = unrounded.at(product.inputs[0])};
}

void add_integer_layer(const ModelEditor& editor, const Unrounded& unrounded,
                       const InitializerInfo& weight, std::vector<Layer>& layers) {
  Layer layer = {.weight = weight.name,
                 .is_quantized = true,
                 .shape = weight.shape,
                 .is_multiplied = true,
                 .matrices = {1, weight.shape[0], weight.shape[1], true}};
  for (const auto& [node, slot] : editor.readers(weight.name)) {
    const auto site = slot == 1 ? integer_site(editor, unrounded, *node) : std::nullopt;
    if (!site || site->node->outputs.empty()) return;
    layer.sites.push_back(*site);
    layer.path = path_of(*node).empty() ? path_of(weight.name) : path_of(*node);
  }
  if (layer.path.empty()) layer.path = weight.name;
  if (!layer.sites.empty()) layers.push_back(std::move(layer));
}

constexpr std::string_view fused_ending = "qkv_proj";

Ints fused_widths_of(const ModelEditor& editor, const Layer& layer) {
  if (!layer.path.ends_with(fused_ending) || layer.sites.size() != 1 || layer.has_other_readers)
    return {};
  const onnx::Node* const product = layer.sites[0].node;
  const onnx::Node* const bias = only_reader(editor, product, "Add");
  const onnx::Node* const attention =
      only_reader(editor, bias ? bias : product, "com.microsoft.GroupQueryAttention");
  if (!attention) return {};
  const int64_t all = layer.matrices.outputs;
  const auto heads = std::clamp<int64_t>(attention->attribute_or<int64_t>("num_heads", 0), 1, all);
  const auto groups =
      std::clamp<int64_t>(attention->attribute_or<int64_t>("kv_num_heads", 0), 1, heads);
  const int64_t size = all / (heads + 2 * groups);
  return size * (heads + 2 * groups) == all ? Ints{heads * size, groups * size, groups * size}
                                            : Ints();
}

/// onnxruntime's builder shortens the name that attention has in transformers.
void restore_module_name(std::string& path) {
  if (const size_t at = path.find(".attn."); at != path.npos) path.insert(at + 1, "self_");
}

}  // namespace

std::vector<Layer> parts_of(const Layer& layer) {
  std::vector<Layer> parts;
  for (int64_t first = 0; const int64_t width : layer.fused_widths) {
    Layer part = layer;
    part.path.replace(part.path.size() - fused_ending.size(), 3, 1, fused_ending[parts.size()]);
    part.matrices.outputs = width;
    part.first_output = std::exchange(first, first + width);
    parts.push_back(std::move(part));
  }
  return parts;
}

std::vector<Layer> find_layers(const Tunable& tunable) {
  using enum InitializerInfo::Role;
  const ModelEditor editor(tunable.model);
  std::unordered_map<std::string, DType> dtypes;
  for (const InitializerInfo& info : tunable.initializers) dtypes[info.name] = info.dtype;

  std::vector<Layer> layers;
  for (const InitializerInfo& info : tunable.initializers) {
    if (info.shape.size() < 2 || element_count(info.shape) == 0) continue;
    if (is_float(info.dtype) && (info.role == parameter || info.role == frozen))
      layers.push_back({info.name, false, info.dtype, info.shape, path_of(info.name)});
    for (const auto& [node, slot] : editor.readers(info.name)) {
      if (!is_op(*node, "DequantizeLinear") || slot != 0 || node->inputs.size() < 2 ||
          node->outputs.empty())
        continue;
      const auto scale = dtypes.find(node->inputs[1]);
      layers.push_back({node->outputs[0], true, scale == dtypes.end() ? DType::f32 : scale->second,
                        info.shape, path_of(info.name)});
    }
  }
  // Two branches may each have a tensor of the same name.
  const NameCounts definitions = count_names(tunable.model.graph);
  const ProductFinder products(editor);
  for (Layer& layer : layers) {
    follow_readers(editor, definitions, layer);
    const std::optional<Matrices> matrices = products.find(layer.weight, layer.shape);
    layer.is_multiplied = matrices.has_value();
    layer.matrices = matrices.value_or(squarest_matrix(layer.shape));
    if (layer.shape.size() > 2) continue;
    // A matrix has one adapter for all of its parts, and its first use decides the orientation.
    const int64_t rows = layer.shape[0], columns = layer.shape[1];
    layer.matrices = !layer.is_embedding && !layer.sites.empty() && !layer.sites[0].is_transposed
                         ? Matrices{1, rows, columns, true}
                         : Matrices{1, columns, rows, false};
  }
  const Unrounded unrounded = find_unrounded(tunable.model.graph);
  for (const InitializerInfo& info : tunable.initializers) {
    if (info.dtype == DType::u8) add_packed_layer(editor, info.name, dtypes, layers);
    if ((info.dtype == DType::u8 || info.dtype == DType::i8) && info.shape.size() == 2 &&
        element_count(info.shape) > 0)
      add_integer_layer(editor, unrounded, info, layers);
  }
  for (Layer& layer : layers) {
    if (tunable.model.producer_name == "onnxruntime-genai") restore_module_name(layer.path);
    layer.fused_widths = fused_widths_of(editor, layer);
  }
  return layers;
}

}  // namespace taut
