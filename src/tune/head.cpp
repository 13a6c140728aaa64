#include "tune/head.hpp"

#include <algorithm>
#include <ranges>

#include "formats/data_record.hpp"
#include "import/census.hpp"
#include "import/import.hpp"
#include "import/lowering.hpp"
#include "import/popart.hpp"
#include "import/sequence.hpp"
#include "tune/node_builder.hpp"
#include "tune/outputs.hpp"
#include "tune/trial_imports.hpp"

namespace taut {
namespace {

using Pooling = LinearHead::Pooling;

// A name that is taken gets a suffix.
constexpr const char *weight_name = "head.weight", *bias_name = "head.bias";

struct Features {
  TensorType type;
  DType mask_dtype;

  int64_t width() const { return type.rank() < 2 ? 0 : type.shape[type.rank() == 3 ? 2 : 1]; }
};

Features find_features(const Tunable& tunable, const LinearHead& head) {
  std::vector<Features> found;
  try {
    import_with_trial_sizes(tunable.model, tunable.initializers, [&](const Imported& imported) {
      const Value x = imported.tensors.at(head.tensor);
      require<InputError>(is_tensor(x), "it is {}", describe(x));
      const Value* mask = imported.tensors.find(head.mask);
      found.push_back({x.type(), mask ? mask->dtype() : DType::i64});
    });
  } catch (Error& error) {
    add_context(error, fmt::format("cannot find the shape of \"{}\" for the head", head.tensor));
    throw;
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
  const std::set<std::string> left = keep_only_what_makes(model, {head.tensor, head.mask});
  std::erase_if(tunable.initializers, [&](const auto& x) { return !left.contains(x.name); });
  require<InputError>(left.contains(head.tensor) && !head.tensor.empty(),
                      "the model has no tensor \"{}\" to put a head on; its outputs are {}",
                      head.tensor, quoted_list(outputs));
  require<InputError>(!left.contains(head.output) && head.output != head.mask,
                      "the head depends on a tensor \"{}\", so its own output needs another name",
                      head.output);
  require_supported(model);
  // The recorded classes are those of the old head.
  set_data_record(model, "");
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
