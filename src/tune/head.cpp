#include "tune/head.hpp"

#include <algorithm>
#include <ranges>

#include "import/census.hpp"
#include "import/import.hpp"
#include "import/lowering.hpp"
#include "import/popart.hpp"
#include "import/sequence.hpp"
#include "tune/node_builder.hpp"

namespace taut {
namespace {

using Pooling = LinearHead::Pooling;

// A name that is taken gets a suffix.
constexpr const char *weight_name = "head.weight", *bias_name = "head.bias";

/// Returns the names of all tensors that are left.
std::set<std::string> keep_only_what_makes(std::set<std::string> needed, const Tunable& tunable) {
  onnx::Graph& graph = tunable.model.graph;
  keep_nodes_needed_for(graph, needed);
  for (const onnx::Node& node : graph.nodes)
    for_each_read(node, [&](const std::string& x) { needed.insert(x); });
  std::set<std::string> left;
  for (const onnx::Node& node : graph.nodes) left.insert(node.outputs.begin(), node.outputs.end());
  const auto is_unread = [&](const auto& x) { return !needed.contains(x.name); };
  std::erase_if(graph.inputs, is_unread);
  std::erase_if(graph.initializers, is_unread);
  std::erase_if(tunable.initializers, is_unread);
  std::erase_if(graph.value_infos, is_unread);
  graph.outputs.clear();
  for (const onnx::ValueInfo& input : graph.inputs) left.insert(input.name);
  for (const onnx::Initializer& initializer : graph.initializers) left.insert(initializer.name);
  return left;
}

struct Features {
  TensorType type;
  DType mask_dtype;

  int64_t width() const { return type.rank() < 2 ? 0 : type.shape[type.rank() == 3 ? 2 : 1]; }
};

/// Imports the model with a batch of 1, and with `open` for all other sizes that may vary.
Features features_for(const Tunable& tunable, const LinearHead& head, int64_t open) {
  std::map<std::string, TensorType> types;
  for (const TensorInfo& input : onnx::fed_inputs(tunable.model)) {
    auto& [dtype, shape] = types[input.name] = {input.dtype};
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>())) {
      const auto* size = std::get_if<int64_t>(&dim);
      shape.push_back(size && *size >= 0 ? *size : shape.empty() ? 1 : open);
    }
  }
  const Imported imported = import_to_examine(tunable.model, tunable.initializers, types);
  const Value x = imported.tensors.at(head.tensor);
  require<InputError>(is_tensor(x), "it is {}", describe(x));
  const Value* mask = imported.tensors.find(head.mask);
  return {x.type(), mask ? mask->dtype() : DType::i64};
}

/// A file seldom declares the tensors inside it. Which open sizes a model can take is not known
/// either: a table of positions sets a limit, and convolutions need a least size.
Features find_features(const Tunable& tunable, const LinearHead& head) {
  constexpr int64_t sizes[] = {2, 32, 224, 4096, 8192};
  std::vector<Features> found;
  for (const int64_t open : sizes) {
    try {
      found.push_back(features_for(tunable, head, open));
      if (found.size() == 2) break;
    } catch (Error& error) {
      if (!found.empty()) break;
      if (open != std::end(sizes)[-1]) continue;
      add_context(error, fmt::format("cannot find the shape of \"{}\" for the head", head.tensor));
      throw;
    }
  }
  require<InputError>(found.front().width() == found.back().width(),
                      "the number of features in \"{}\" depends on the size of the input; of three "
                      "axes, a head takes the last for them",
                      head.tensor);
  return found.front();
}

void require_suitable(const TensorType& type, const LinearHead& head) {
  const auto refuse_unless = [&](bool holds, std::string_view need) {
    require<InputError>(holds, "the head's tensor \"{}\" is {} and has {} axes, but {}",
                        head.tensor, type.dtype, type.rank(), need);
  };
  refuse_unless(is_float(type.dtype) && type.rank() >= 2 && type.size() > 0,
                "must hold floating-point features for each sample");
  refuse_unless(type.rank() == 3 || (head.mask.empty() && head.pooling != Pooling::first),
                "a mask or the first position needs [batch, positions, features]");
  refuse_unless(type.rank() > 2 || head.pooling == Pooling::none, "then there is nothing to pool");
  refuse_unless(type.rank() < 4 || head.pooling == Pooling::mean ||
                    type.size() == type.shape[0] * type.shape[1],
                "images need the pooling \"mean\"");
}

/// Reduces axis 1 and drops it. Later opsets take the axes as an input.
std::string reduce_positions(NodeBuilder& draft, const std::string& op, const std::string& x,
                             bool takes_axes) {
  if (takes_axes)
    return draft.op(op, {x, draft.constant(Tensor({1}, Ints{1}))}, {{"keepdims", int64_t{0}}});
  return draft.op(op, {x}, {{"axes", Ints{1}}, {"keepdims", int64_t{0}}});
}

std::string masked_mean(NodeBuilder& draft, const std::string& x, const std::string& mask,
                        DType dtype, int64_t opset) {
  const auto sum = [&](const std::string& y) {
    return reduce_positions(draft, "ReduceSum", y, opset >= 13);
  };
  const std::string weights = draft.reshape(mask, {0, -1, 1});
  const std::string total = sum(draft.op("Mul", {x, weights}));
  // A sample that is all padding gives zeros.
  return draft.op("Div", {total, draft.op("Max", {sum(weights), draft.scalar(dtype, 1e-9)})});
}

}  // namespace

std::vector<std::string> add_head(const Tunable& tunable, const LinearHead& head, uint64_t seed) {
  onnx::Model& model = tunable.model;
  std::vector<std::string> outputs;
  for (const onnx::ValueInfo& output : model.graph.outputs) outputs.push_back(output.name);
  const std::set<std::string> left = keep_only_what_makes({head.tensor, head.mask}, tunable);
  require<InputError>(left.contains(head.tensor) && !head.tensor.empty(),
                      "the model has no tensor \"{}\" to put a head on; its outputs are {}",
                      head.tensor, quoted_list(outputs));
  require<InputError>(!left.contains(head.output) && head.output != head.mask,
                      "the head depends on a tensor \"{}\", so its own output needs another name",
                      head.output);
  require_supported(model);
  const Features features = find_features(tunable, head);
  const auto& [type, mask_dtype] = features;
  require_suitable(type, head);

  const DType dtype = type.dtype == DType::f64 ? DType::f64 : DType::f32;
  if (!head.mask.empty() && !left.contains(head.mask))
    model.graph.inputs.push_back(
        onnx::value_info({head.mask, mask_dtype, std::vector<Dim>(2, "")}));
  ModelEditor names(model);
  names.fresh_name(head.output);
  const std::string weight = names.fresh_name(weight_name), bias = names.fresh_name(bias_name);
  std::vector<onnx::Node> nodes;
  NodeBuilder draft(names, nodes, "", "head");

  std::string x = draft.cast(head.tensor, type.dtype, dtype);
  if (type.rank() > 3) {
    x = draft.op("Flatten", {draft.op("GlobalAveragePool", {x})});
  } else if (!head.mask.empty()) {
    x = masked_mean(draft, x, draft.cast(head.mask, mask_dtype, dtype), dtype, opset_of(model));
  } else if (head.pooling == Pooling::mean) {
    x = reduce_positions(draft, "ReduceMean", x, opset_of(model) >= 18);
  } else if (head.pooling == Pooling::first) {
    x = draft.op("Gather", {x, draft.scalar(DType::i64, 0)}, {{"axis", int64_t{1}}});
  }
  draft.op("Add", {draft.op("MatMul", {x, draft.op("Transpose", {weight})}), bias});
  draft.name_last(head.output);
  model.graph.nodes.insert(model.graph.nodes.end(), nodes.begin(), nodes.end());

  std::vector<Dim> shape(type.rank() == 3 && head.pooling == Pooling::none ? 2 : 1, "");
  shape.emplace_back(head.classes);
  model.graph.outputs = {onnx::value_info({head.output, dtype, shape})};
  using enum InitializerInfo::Role;
  add_weight(tunable, weight, random_weight(dtype, {head.classes, features.width()}, seed, weight),
             parameter, "of the new head");
  add_weight(tunable, bias, Tensor(dtype, {head.classes}), parameter, "of the new head");
  return {weight, bias};
}

bool is_head_weight(const std::string& name) {
  return name.starts_with(weight_name) || name.starts_with(bias_name);
}

}  // namespace taut
