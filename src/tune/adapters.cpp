#include "tune/adapters.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/globs.hpp"
#include "base/pieces.hpp"
#include "import/lowering.hpp"
#include "tune/drafting.hpp"
#include "tune/layers.hpp"

namespace taut {
namespace {

// Merging removes the nodes whose names start with the first, and takes the second off the tensors
// that stood in for the user's.
constexpr std::string_view added_node = "Lora___", stand_in = "LoraTwin___";

double scale_of(const LoRA& lora) { return *lora.alpha / static_cast<double>(lora.rank); }

std::vector<Layer> choose_targets(std::vector<Layer> layers,
                                  const std::vector<std::string>& targets) {
  const auto is_named_by = [](const Layer& layer, const std::string& target) {
    return matches(target, layer.weight) || matches(target, layer.path) ||
           matches("*." + target, layer.path);
  };
  std::vector<std::string> paths;
  std::ranges::transform(layers, std::back_inserter(paths), &Layer::path);
  for (const std::string& target : targets) {
    require<InputError>(
        std::ranges::any_of(layers, [&](const Layer& layer) { return is_named_by(layer, target); }),
        "LoRA's target \"{}\" matches none of the model's layers, which are {}", target,
        quoted_list(paths));
  }
  std::erase_if(layers, [&](const Layer& layer) {
    if (targets.empty()) return !layer.is_multiplied || layer.is_embedding;
    return std::ranges::none_of(
        targets, [&](const std::string& target) { return is_named_by(layer, target); });
  });
  require<InputError>(
      !layers.empty(),
      "LoRA finds no weight of a product or a convolution to adapt; the model's layers are {}",
      quoted_list(paths));
  return layers;
}

class Grafter {
 public:
  Grafter(const Tunable& tunable, const LoRA& lora)
      : tunable_(tunable), lora_(lora), names_(tunable.model) {}

  Adapter plan(const Layer& layer) {
    // As PyTorch has them, A meets the layer's input and B makes its output.
    const bool is_transposed =
        !layer.is_embedding && !layer.sites.empty() && !layer.sites[0].is_transposed;
    const Graft& graft =
        grafts_[layer.weight] = {layer,
                                 {layer.weight, names_.fresh_name(layer.path + ".lora_A.weight"),
                                  names_.fresh_name(layer.path + ".lora_B.weight"), is_transposed}};
    for (const Layer::Site& site : layer.sites) {
      if (!layer.has_other_readers) sites_[site.node] = {&graft, site};
    }
    return graft.adapter;
  }

  void finish(uint64_t seed, const std::vector<Layer>& order) && {
    onnx::Graph& graph = tunable_.model.graph;
    std::vector<onnx::Node> first;
    for (const onnx::Initializer& initializer : graph.initializers)
      replace_if_needed(initializer.name, first);
    graft_onto(graph);
    graph.nodes.insert(graph.nodes.begin(), first.begin(), first.end());

    for (const Layer& layer : order) {
      const Adapter& adapter = grafts_.at(layer.weight).adapter;
      int64_t outputs = layer.shape[0], inputs = element_count(layer.shape) / outputs;
      if (adapter.is_transposed) std::swap(outputs, inputs);
      const auto add = [&](const std::string& name, const Tensor& value) {
        add_weight(tunable_, name, value, InitializerInfo::Role::parameter,
                   fmt::format("adapts \"{}\"", layer.weight));
      };
      add(adapter.a, random_weight(own_dtype(layer), {lora_.rank, inputs}, seed, adapter.a));
      add(adapter.b, Tensor(own_dtype(layer), {outputs, lora_.rank}));
    }
  }

 private:
  struct Graft {
    Layer layer;
    Adapter adapter;
  };

  static DType own_dtype(const Layer& layer) {
    return layer.dtype == DType::f64 ? DType::f64 : DType::f32;
  }

  Drafter drafter(const Layer& layer, std::vector<onnx::Node>& nodes) {
    return {names_, nodes, std::string(layer.is_quantized ? "" : added_node), layer.path + ".lora"};
  }
  std::string twin_of(const Layer& layer, const std::string& name) {
    return layer.is_quantized ? names_.fresh_name(name + "/lora") : std::string(stand_in) + name;
  }

  /// The two whose product is the change to the weight, or to its transpose.
  static std::pair<std::string, std::string> factors(Drafter& draft, const Graft& graft,
                                                     bool is_transposed, DType dtype) {
    const std::string a = draft.cast(graft.adapter.a, own_dtype(graft.layer), dtype);
    const std::string b = draft.cast(graft.adapter.b, own_dtype(graft.layer), dtype);
    if (is_transposed == graft.adapter.is_transposed) return {b, a};
    return {draft.op("Transpose", {a}), draft.op("Transpose", {b})};
  }

  void replace_if_needed(const std::string& name, std::vector<onnx::Node>& nodes) {
    const auto found = grafts_.find(name);
    if (found == grafts_.end() || !found->second.layer.has_other_readers) return;
    const Layer& layer = found->second.layer;
    Drafter draft = drafter(layer, nodes);
    const auto [left, right] = factors(draft, found->second, false, layer.dtype);
    const std::string thin = draft.op("Mul", {left, draft.scalar(layer.dtype, scale_of(lora_))});
    draft.op("Add", {name, draft.reshape(draft.op("MatMul", {thin, right}), layer.shape)});
    draft.name_last(replaced_[name] = twin_of(layer, name));
  }

  /// For the last of the nodes.
  void add_side_path(const Graft& graft, const Layer::Site& site, std::vector<onnx::Node>& nodes) {
    const std::string output = nodes.back().outputs[0];
    const std::string base = nodes.back().outputs[0] = twin_of(graft.layer, output);
    const onnx::Node node = nodes.back();
    Drafter draft = drafter(graft.layer, nodes);
    const auto [left, right] = factors(draft, graft, site.is_transposed, site.dtype);
    std::string thin;
    if (is_op(node, "Gather")) {
      thin = draft.op("Gather", {left, node.inputs.at(1)});
    } else {
      const bool is_flipped = node.attribute_or<int64_t>("transA", 0) != 0;
      thin = draft.op(
          "MatMul", {is_flipped ? draft.op("Transpose", {node.inputs[0]}) : node.inputs[0], left});
    }
    thin = draft.op("Mul", {thin, draft.scalar(site.dtype, scale_of(lora_) *
                                                               node.attribute_or("alpha", 1.0f))});
    draft.op("Add", {base, draft.op("MatMul", {thin, right})});
    draft.name_last(output);
  }

  void graft_onto(onnx::Graph& graph) {
    for (onnx::Node& node : std::exchange(graph.nodes, {})) {
      for (std::string& input : node.inputs) {
        if (replaced_.contains(input)) input = replaced_.at(input);
      }
      for (onnx::Graph* inner : subgraphs_of(node)) graft_onto(*inner);
      const std::string output = node.outputs.empty() ? "" : node.outputs[0];
      const auto site = sites_.find(&node);
      graph.nodes.push_back(std::move(node));
      if (site != sites_.end())
        add_side_path(*site->second.first, site->second.second, graph.nodes);
      replace_if_needed(output, graph.nodes);
    }
  }

  const Tunable& tunable_;
  const LoRA& lora_;
  ModelEditor names_;
  std::unordered_map<std::string, Graft> grafts_;
  /// Moving a list of nodes leaves each where it was.
  std::unordered_map<const onnx::Node*, std::pair<const Graft*, Layer::Site>> sites_;
  std::unordered_map<std::string, std::string> replaced_;
};

void remove_grafts(onnx::Graph& graph) {
  std::erase_if(graph.nodes,
                [](const onnx::Node& node) { return node.name.starts_with(added_node); });
  for (onnx::Node& node : graph.nodes) {
    for (auto* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        if (name.starts_with(stand_in)) name.erase(0, stand_in.size());
      }
    }
    for (onnx::Graph* inner : subgraphs_of(node)) remove_grafts(*inner);
  }
}

/// In f64 and row-major, transposed if `is_transposed`.
std::vector<double> matrix_of(const Tensor& x, bool is_transposed) {
  const int64_t rows = x.shape()[0], columns = x.shape()[1];
  std::vector<double> values(x.size());
  for (int64_t i = 0; i < x.size(); ++i)
    values[is_transposed ? i % columns * rows + i / columns : i] = Elements(x).real(i);
  return values;
}

Tensor merged(const Tensor& weight, const Tensor& a, const Tensor& b, bool is_transposed,
              const LoRA& lora, const std::optional<std::string>& folder) {
  const int64_t rows = weight.shape()[0], columns = weight.size() / rows, rank = lora.rank;
  const std::vector<double> left = matrix_of(is_transposed ? a : b, is_transposed);
  const std::vector<double> right = matrix_of(is_transposed ? b : a, is_transposed);
  return map_in_pieces(weight, weight.dtype(), folder, [&](const Tensor& piece, int64_t first) {
    Tensor sums = cast(piece, DType::f64);
    double* row = sums.mutable_values<double>().data();
    for (int64_t i = first; i < first + piece.shape()[0]; ++i, row += columns) {
      for (int64_t k = 0; k < rank; ++k) {
        const double factor = scale_of(lora) * left[i * rank + k];
        for (int64_t j = 0; j < columns; ++j) row[j] += factor * right[k * columns + j];
      }
    }
    return cast(sums, weight.dtype());
  });
}

}  // namespace

std::vector<Adapter> add_adapters(const Tunable& tunable, const LoRA& lora,
                                  const std::vector<std::string>& exempt, uint64_t seed) {
  const auto is_exempt = [&](const std::string& name) {
    return std::ranges::count(exempt, name) > 0;
  };
  for (const onnx::Node& node : tunable.model.graph.nodes) {
    require<InputError>(!node.name.starts_with(added_node),
                        "the model has the adapters of a checkpoint, but has lost its manifest");
  }
  std::vector<Layer> layers = find_layers(tunable);
  std::erase_if(layers, [&](const Layer& layer) { return is_exempt(layer.weight); });
  layers = choose_targets(std::move(layers), lora.targets);
  for (InitializerInfo& info : tunable.initializers) {
    if (info.role == InitializerInfo::Role::parameter && !is_exempt(info.name))
      info.role = InitializerInfo::Role::frozen;
  }

  Grafter grafter(tunable, lora);
  std::vector<Adapter> adapters;
  for (const Layer& layer : layers) {
    Adapter& adapter = adapters.emplace_back(grafter.plan(layer));
    if (layer.is_quantized) adapter.weight.clear();
  }
  std::move(grafter).finish(seed, layers);
  return adapters;
}

void fold_adapters(onnx::Model& model, const LoRA& lora, const std::vector<Adapter>& adapters,
                   const std::optional<std::string>& folder) {
  std::set<std::string> folded;
  for (const Adapter& adapter : adapters) {
    if (adapter.weight.empty()) continue;
    onnx::Initializer& weight = recorded_initializer(model, adapter.weight);
    const Tensor& a = recorded_initializer(model, adapter.a).tensor();
    const Tensor& b = recorded_initializer(model, adapter.b).tensor();
    const Shape& shape = weight.tensor().shape();
    const bool fits = a.shape().size() == 2 && b.shape().size() == 2 && shape.size() >= 2 &&
                      weight.tensor().size() > 0 && a.shape()[0] == lora.rank &&
                      b.shape()[1] == lora.rank &&
                      element_count({b.shape()[0], a.shape()[1]}) == weight.tensor().size() &&
                      shape[0] == (adapter.is_transposed ? a.shape()[1] : b.shape()[0]);
    require(fits, "the checkpoint's adapter does not fit its weight \"{}\"", adapter.weight);
    weight.content = merged(weight.tensor(), a, b, adapter.is_transposed, lora, folder);
    folded.insert({adapter.a, adapter.b});
  }
  remove_initializers(model.graph, folded);
  remove_grafts(model.graph);
}

}  // namespace taut
