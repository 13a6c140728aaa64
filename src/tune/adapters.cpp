#include "tune/adapters.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/pieces.hpp"
#include "import/lowering.hpp"
#include "import/preparation/half_weights.hpp"
#include "tune/node_builder.hpp"
#include "tune/targets.hpp"

namespace taut {
namespace {

// Merging removes the nodes whose names start with `added_node`, and strips `stand_in` from the
// tensors that stood in for the user's.
constexpr std::string_view added_node = "Lora___", stand_in = "LoraTwin___";

double scale_of(const LoRA& lora) { return *lora.alpha / static_cast<double>(lora.rank); }

class AdapterInserter {
 public:
  AdapterInserter(const Tunable& tunable, const LoRA& lora)
      : tunable_(tunable), lora_(lora), names_(tunable.model) {}

  Adapter plan(const Layer& layer) {
    require<UnsupportedError>(
        lora_.dropout == 0 || !layer.has_other_readers,
        "LoRA's dropout works only beside a plain matrix product, which \"{}\" is not\n  hint: "
        "leave that layer out of the targets, or use no dropout.",
        layer.path);
    const AdaptedLayer& target = targets_.emplace_back(
        AdaptedLayer{layer,
                     {layer.weight, names_.fresh_name(layer.path + ".lora_A.weight"),
                      names_.fresh_name(layer.path + ".lora_B.weight"),
                      layer.matrices.is_transposed, layer.first_output}});
    if (layer.has_other_readers) {
      summed_[layer.weight] = &target;
    } else {
      for (const Layer::Use& site : layer.sites) sites_[site.node].emplace_back(&target, site);
    }
    return target.adapter;
  }

  void finish(uint64_t seed) && {
    onnx::Graph& graph = tunable_.model.graph;
    std::vector<onnx::Node> first;
    for (const onnx::Initializer& initializer : graph.initializers)
      replace_if_needed(initializer.name, first);
    insert_into(graph);
    graph.nodes.insert(graph.nodes.begin(), first.begin(), first.end());

    for (const AdaptedLayer& target : targets_) {
      const Layer& layer = target.layer;
      const Adapter& adapter = target.adapter;
      // As PyTorch has them, A meets the layer's input and B makes its output.
      const Matrices& matrices = layer.matrices;
      const auto shape = [&](int64_t rows, int64_t columns) {
        return matrices.count == 1 ? Shape{rows, columns} : Shape{matrices.count, rows, columns};
      };
      const auto add = [&](const std::string& name, const Tensor& value) {
        add_weight(tunable_, name, value, InitializerInfo::Role::parameter,
                   fmt::format("adapts \"{}\"", layer.weight));
      };
      add(adapter.a,
          random_weight(own_dtype(layer), shape(lora_.rank, matrices.inputs), seed, adapter.a));
      add(adapter.b, Tensor(own_dtype(layer), shape(matrices.outputs, lora_.rank)));
    }
  }

 private:
  struct AdaptedLayer {
    Layer layer;
    Adapter adapter;
  };
  using Sites = std::vector<std::pair<const AdaptedLayer*, Layer::Use>>;

  static DType own_dtype(const Layer& layer) {
    return layer.dtype == DType::f64 ? DType::f64 : DType::f32;
  }

  NodeBuilder drafter(const Layer& layer, std::vector<onnx::Node>& nodes) {
    return {names_, nodes, std::string(layer.is_quantized ? "" : added_node), layer.path + ".lora"};
  }
  std::string twin_of(const Layer& layer, const std::string& name) {
    return layer.is_quantized ? names_.fresh_name(name + "/lora") : std::string(stand_in) + name;
  }

  /// Returns the two factors whose product is the change to the weight, or to its transpose.
  static std::pair<std::string, std::string> factors(NodeBuilder& draft, const AdaptedLayer& target,
                                                     bool is_transposed, DType dtype) {
    const std::string a = draft.cast(target.adapter.a, own_dtype(target.layer), dtype);
    std::string b = draft.cast(target.adapter.b, own_dtype(target.layer), dtype);
    if (const std::optional<int64_t> first = target.layer.first_output) {
      const Ints& widths = target.layer.fused_widths;
      const int64_t after =
          std::reduce(widths.begin(), widths.end()) - *first - target.layer.matrices.outputs;
      b = draft.op("Pad", {b, draft.constant(Tensor({4}, Ints{*first, 0, after, 0}))});
    }
    if (is_transposed == target.adapter.is_transposed) return {b, a};
    const onnx::Attribute order = {"perm",
                                   target.layer.matrices.count == 1 ? Ints{1, 0} : Ints{0, 2, 1}};
    return {draft.op("Transpose", {a}, {order}), draft.op("Transpose", {b}, {order})};
  }

  void replace_if_needed(const std::string& name, std::vector<onnx::Node>& nodes) {
    const auto found = summed_.find(name);
    if (found == summed_.end()) return;
    const Layer& layer = found->second->layer;
    NodeBuilder draft = drafter(layer, nodes);
    const auto [left, right] = factors(draft, *found->second, false, layer.dtype);
    const std::string thin = draft.op("Mul", {left, draft.scalar(layer.dtype, scale_of(lora_))});
    draft.op("Add", {name, draft.reshape(draft.op("MatMul", {thin, right}), layer.shape)});
    draft.name_last(replaced_[name] = twin_of(layer, name));
  }

  /// Returns what an adapter adds to the result of the node.
  std::string side_path(NodeBuilder& draft, const AdaptedLayer& target, const Layer::Use& site,
                        const onnx::Node& node) const {
    const auto [left, right] = factors(draft, target, site.is_transposed, site.dtype);
    std::string x = site.unrounded.empty() ? node.inputs[0] : site.unrounded;
    if (is_op(node, "Gather")) {
      x = draft.op("Gather", {left, node.inputs.at(1)});
    } else {
      if (node.attribute_or<int64_t>("transA", 0) != 0) x = draft.op("Transpose", {x});
      if (lora_.dropout > 0) {
        x = draft.op("Dropout",
                     {x, draft.scalar(DType::f32, lora_.dropout), draft.scalar(DType::boolean, 1)});
      }
      x = draft.op("MatMul", {x, left});
    }
    const double scale = scale_of(lora_) * node.attribute_or("alpha", 1.0f);
    return draft.op("MatMul", {draft.op("Mul", {x, draft.scalar(site.dtype, scale)}), right});
  }

  /// Adds the low-rank paths beside the last of the nodes.
  void add_side_paths(const Sites& sites, std::vector<onnx::Node>& nodes) {
    const Layer& layer = sites[0].first->layer;
    const std::string output = nodes.back().outputs[0];
    std::string sum = nodes.back().outputs[0] = twin_of(layer, output);
    const onnx::Node node = nodes.back();
    for (const auto& [target, site] : sites) {
      NodeBuilder draft = drafter(target->layer, nodes);
      sum = draft.op("Add", {sum, side_path(draft, *target, site, node)});
    }
    nodes.back().outputs[0] = output;
  }

  void insert_into(onnx::Graph& graph) {
    for (onnx::Node& node : std::exchange(graph.nodes, {})) {
      for (std::string& input : node.inputs) {
        if (replaced_.contains(input)) input = replaced_.at(input);
      }
      for (onnx::Graph* inner : subgraphs_of(node)) insert_into(*inner);
      const std::string output = node.outputs.empty() ? "" : node.outputs[0];
      const auto site = sites_.find(&node);
      graph.nodes.push_back(std::move(node));
      if (site != sites_.end()) add_side_paths(site->second, graph.nodes);
      replace_if_needed(output, graph.nodes);
    }
  }

  const Tunable& tunable_;
  const LoRA& lora_;
  ModelEditor names_;
  std::deque<AdaptedLayer> targets_;
  /// The targets whose weights are replaced by W + s B A.
  std::unordered_map<std::string, const AdaptedLayer*> summed_;
  /// Moving a list of nodes leaves each where it was.
  std::unordered_map<const onnx::Node*, Sites> sites_;
  std::unordered_map<std::string, std::string> replaced_;
};

void remove_adapter_nodes(onnx::Graph& graph) {
  std::erase_if(graph.nodes,
                [](const onnx::Node& node) { return node.name.starts_with(added_node); });
  for (onnx::Node& node : graph.nodes) {
    for (auto* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        if (name.starts_with(stand_in)) name.erase(0, stand_in.size());
      }
    }
    for (onnx::Graph* inner : subgraphs_of(node)) remove_adapter_nodes(*inner);
  }
}

/// A stack of matrices in f64 and row-major, each transposed if `is_transposed`.
std::vector<double> matrices_of(const Tensor& x, bool is_transposed) {
  const int64_t rows = x.shape().end()[-2], columns = x.shape().back(), size = rows * columns;
  std::vector<double> values(x.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t within = i % size;
    values[is_transposed ? i - within + within % columns * rows + within / columns : i] =
        Elements(x).real(i);
  }
  release_pages(bytes_of(x));
  return values;
}

/// Returns a part's B with rows of zeros for the other outputs of its fused weight.
Tensor with_other_outputs(const Tensor& b, int64_t first, const Tensor& a, const Tensor& weight) {
  const int64_t outputs = a.shape().size() == 2 && a.size() > 0 ? weight.size() / a.shape()[1] : 0;
  require(b.shape().size() == 2 && 0 <= first && first <= outputs - b.shape()[0],
          "the checkpoint has an adapter that lies outside its weight");
  Tensor whole(b.dtype(), {outputs, b.shape()[1]});
  copy_in_pieces(bytes_of(b), MutableElements(whole).mutable_address(first * b.shape()[1]));
  return whole;
}

}  // namespace

std::optional<Tensor> adapted(const Tensor& weight, const Tensor& a, const Tensor& b,
                              bool is_transposed, const LoRA& lora, DType dtype,
                              const std::optional<std::string>& folder) {
  const Shape &of_a = a.shape(), &of_b = b.shape();
  const int64_t rank = lora.rank;
  const bool are_stacks = of_a.size() == 3 && of_b.size() == 3 && of_a[0] == of_b[0];
  if (!(are_stacks || (of_a.size() == 2 && of_b.size() == 2)) || of_a.end()[-2] != rank ||
      of_b.back() != rank || weight.shape().size() < 2 || weight.size() == 0 ||
      element_count({b.size() / rank, of_a.back()}) != weight.size())
    return std::nullopt;
  const int64_t rows = is_transposed ? of_a.back() : of_b.end()[-2];
  const int64_t columns = is_transposed ? of_b.end()[-2] : of_a.back();
  if (weight.shape().size() == 2 && weight.shape() != Shape{rows, columns}) return std::nullopt;

  const std::vector<double> left = matrices_of(is_transposed ? a : b, is_transposed);
  const std::vector<double> right = matrices_of(is_transposed ? b : a, is_transposed);
  return map_in_pieces(weight, dtype, folder, [&](const Tensor& piece, int64_t first) {
    Tensor sums = cast(piece, DType::f64);
    double* out = sums.mutable_values<double>().data();
    const int64_t end = first + piece.size();
    // A piece may begin and end within a row of a matrix.
    for (int64_t at = first, count = 0; at < end; at += count, out += count) {
      const int64_t row = at / columns, column = at % columns;
      count = std::min(columns - column, end - at);
      for (int64_t k = 0; k < rank; ++k) {
        const double factor = scale_of(lora) * left[row * rank + k];
        const double* const line = &right[(row / rows * rank + k) * columns + column];
        for (int64_t j = 0; j < count; ++j) out[j] += factor * line[j];
      }
    }
    return cast(sums, dtype);
  });
}

std::vector<Adapter> add_adapters(const Tunable& tunable, const LoRA& lora,
                                  const std::vector<std::string>& exempt, uint64_t seed) {
  const auto is_exempt = [&](const std::string& name) {
    return std::ranges::count(exempt, name) > 0;
  };
  for (const onnx::Node& node : tunable.model.graph.nodes) {
    require<InputError>(!node.name.starts_with(added_node),
                        "the model has the adapters of a checkpoint, but has lost its manifest");
  }
  require<UnsupportedError>(lora.dropout == 0 || opset_of(tunable.model) >= 12,
                            "LoRA's dropout needs a model of opset 12 or later, but this has {}",
                            opset_of(tunable.model));
  std::vector<Layer> layers = find_layers(tunable);
  std::erase_if(layers, [&](const Layer& layer) { return is_exempt(layer.weight); });
  layers = choose_targets(tunable.model, std::move(layers), lora.targets);
  for (InitializerInfo& info : tunable.initializers) {
    if (info.role == InitializerInfo::Role::parameter && !is_exempt(info.name))
      info.role = InitializerInfo::Role::frozen;
  }

  AdapterInserter inserter(tunable, lora);
  std::vector<Adapter> adapters;
  for (const Layer& layer : layers) {
    Adapter& adapter = adapters.emplace_back(inserter.plan(layer));
    if (layer.is_quantized) adapter.weight.clear();
  }
  std::move(inserter).finish(seed);
  return adapters;
}

void fold_adapters(onnx::Model& model, const LoRA& lora, const std::vector<Adapter>& adapters,
                   const std::optional<std::string>& folder) {
  const std::set<std::string> stored_halves = find_stored_halves(model);
  std::set<std::string> folded;
  for (const Adapter& adapter : adapters) {
    if (adapter.weight.empty()) continue;
    onnx::Initializer& weight = recorded_initializer(model, adapter.weight);
    const Tensor& a = recorded_initializer(model, adapter.a).tensor();
    Tensor b = recorded_initializer(model, adapter.b).tensor();
    if (adapter.first_output) b = with_other_outputs(b, *adapter.first_output, a, weight.tensor());
    // In 16 bits, most of the change would round to nothing.
    const DType dtype = stored_halves.contains(weight.name) ? DType::f32 : weight.tensor().dtype();
    const auto sum = adapted(weight.tensor(), a, b, adapter.is_transposed, lora, dtype, folder);
    require(sum.has_value(), "the checkpoint's adapter does not fit its weight \"{}\"",
            adapter.weight);
    weight.content = *sum;
    folded.insert({adapter.a, adapter.b});
  }
  remove_initializers(model.graph, folded);
  remove_adapter_nodes(model.graph);
}

}  // namespace taut
