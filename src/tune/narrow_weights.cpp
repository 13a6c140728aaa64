#include "tune/narrow_weights.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/elements.hpp"
#include "base/globs.hpp"
#include "base/mapped_file.hpp"
#include "base/pieces.hpp"
#include "import/census.hpp"
#include "import/lowering.hpp"
#include "import/preparation/half_weights.hpp"
#include "ops/rules.hpp"
#include "tune/four_bits.hpp"
#include "tune/layers.hpp"
#include "tune/node_builder.hpp"

namespace taut {
namespace {

constexpr std::string_view widening_node = "Widen___";
constexpr float largest_int8 = 127;

/// Says which scale belongs to each element: that of its column, or of its slice along axis 0.
struct Channels {
  bool are_columns;
  int64_t row_size;

  int64_t of(int64_t element) const {
    return are_columns ? element % row_size : element / row_size;
  }
};

/// Returns the weight as values of a narrow type, with a scale for each channel.
///
/// f16 holds the weight as bf16 would: rounded to that type, and times a power of two that brings
/// it into f16's range.
std::pair<Tensor, Tensor> scaled(const Layer& layer, const Tensor& weight, DType dtype,
                                 const std::optional<std::string>& folder) {
  const bool by_column = layer.matrices.is_transposed;
  const int axis = by_column ? static_cast<int>(layer.shape.size()) - 1 : 0;
  const Channels channels = {by_column,
                             by_column ? layer.shape.back() : weight.size() / layer.shape[0]};
  Shape shape(layer.shape.size(), 1);
  shape[axis] = layer.shape[axis];
  Tensor scale(DType::f32, shape);
  const std::span<float> scales = scale.mutable_values<float>();
  read_in_pieces(bytes_of(weight), [&](std::string_view piece, int64_t offset) {
    const Elements values(weight.dtype(), piece.data());
    const int64_t width = size_of(weight.dtype());
    for (int64_t i = 0; i < std::ssize(piece) / width; ++i) {
      const auto size = static_cast<float>(std::abs(values.real(i)));
      if (!std::isfinite(size)) {
        fail<InputError>("the weight \"{}\" is not finite, so it cannot be held with a scale",
                         layer.weight);
      }
      float& largest = scales[channels.of(offset / width + i)];
      largest = std::max(largest, size);
    }
  });
  for (float& step : scales) {
    step = dtype == DType::i8 ? step / largest_int8
                              : std::ldexp(1.0f, std::max(std::ilogb(step), -100) - 14);
  }
  const auto narrow = [&](Tensor some, int64_t first) {
    some = cast(dtype == DType::f16 ? cast(some, DType::bf16) : some, DType::f32);
    for (int64_t i = first; float& value : some.mutable_values<float>()) {
      const float step = scales[channels.of(i++)];
      value = step > 0 ? value / step : 0;
      if (dtype == DType::i8)
        value = std::clamp(std::nearbyint(value), -largest_int8, largest_int8);
    }
    return cast(some, dtype);
  };
  return {map_in_pieces(weight, dtype, folder, narrow), scale};
}

Tensor dequantized(const Tensor& values, const Tensor& scale,
                   const std::optional<std::string>& folder) {
  require(values.shape().size() >= 2 && values.size() > 0 && scale.shape().size() >= 2,
          "the checkpoint has a narrow weight that is no matrix");
  const bool by_column = scale.shape().back() > 1;
  const int64_t slice = values.size() / values.shape()[0];
  const Channels channels = {by_column, by_column ? values.shape().back() : slice};
  require(scale.size() == 1 || scale.size() == channels.of(values.size() - 1) + 1,
          "the checkpoint has a narrow weight that its scale does not fit");
  return map_in_pieces(values, DType::f32, folder, [&](const Tensor& some, int64_t first) {
    Tensor result = cast(some, DType::f32);
    const Elements scales(scale);
    for (int64_t i = first; float& value : result.mutable_values<float>())
      value *= static_cast<float>(scales.real(scale.size() == 1 ? 0 : channels.of(i++)));
    return result;
  });
}

/// Kernels run in the graph's order. So the `lazy` nodes, and those that follow from them and from
/// no input, go just before their first reader: then one weight at a time is wide.
void insert_lazily(onnx::Graph& graph, std::vector<onnx::Node> lazy) {
  std::set<std::string> fixed = {""};
  for (const onnx::Initializer& initializer : graph.initializers) fixed.insert(initializer.name);
  std::unordered_map<std::string, onnx::Node> waiting;
  for (onnx::Node& node : lazy) {
    fixed.insert(node.outputs[0]);
    waiting[node.outputs[0]] = node;
  }
  const std::function<void(const std::string&)> emit = [&](const std::string& name) {
    if (auto entry = waiting.extract(name)) {
      for_each_read(entry.mapped(), emit);
      graph.nodes.push_back(std::move(entry.mapped()));
    }
  };
  std::vector<std::string> order;
  for (onnx::Node& node : std::exchange(graph.nodes, {})) {
    bool is_fixed = node.outputs.size() == 1, waits = false;
    for_each_read(node, [&](const std::string& x) {
      is_fixed &= fixed.contains(x), waits |= waiting.contains(x);
    });
    if (is_fixed) fixed.insert(node.outputs[0]);
    if (is_fixed && waits) {
      order.push_back(node.outputs[0]);
      waiting[order.back()] = std::move(node);
    } else {
      for_each_read(node, emit);
      graph.nodes.push_back(std::move(node));
    }
  }
  for (const onnx::Node& node : lazy) emit(node.outputs[0]);
  for (const std::string& name : order) emit(name);
}

/// A table that is also sliced, as one of positions may be, would be widened whole.
bool is_only_looked_up(const Layer& layer) {
  return layer.is_embedding && !layer.has_other_readers;
}

}  // namespace

std::vector<NarrowWeight> narrow_frozen_weights(const Tunable& tunable, LoRA::Storage storage,
                                                const std::vector<std::string>& trained) {
  if (storage == LoRA::Storage::f32) return {};
  using enum InitializerInfo::Role;
  std::set<std::string> candidates, replaced;
  const std::set<std::string> halves =
      storage == LoRA::Storage::bf16 ? std::set<std::string>() : find_stored_halves(tunable.model);
  for (const InitializerInfo& info : tunable.initializers) {
    const auto trains = [&](const std::string& glob) { return matches(glob, info.name); };
    if (info.role == frozen && (info.dtype == DType::f32 || halves.contains(info.name)) &&
        std::ranges::none_of(trained, trains))
      candidates.insert(info.name);
  }

  ModelEditor names(tunable.model);
  std::vector<NarrowWeight> records;
  std::vector<onnx::Node> nodes;
  std::string levels;
  for (const Layer& layer : find_layers(tunable)) {
    if (!candidates.contains(layer.weight) || !(layer.is_multiplied || is_only_looked_up(layer)))
      continue;
    const Tensor weight = recorded_initializer(tunable.model, layer.weight).tensor();
    const auto add = [&](std::string_view kind, const Tensor& value) {
      std::string name = names.fresh_name(fmt::format("{}.{}", layer.weight, kind));
      add_weight(tunable, name, value, frozen, fmt::format("holds \"{}\"", layer.weight));
      return name;
    };
    NodeBuilder draft(names, nodes, std::string(widening_node), layer.weight);
    NarrowWeight& record = records.emplace_back(layer.weight);
    // Cast takes bf16 only from opset 13 on.
    if (storage == LoRA::Storage::bf16 && opset_of(tunable.model) >= 13) {
      record.values = add("bfloat16", cast_in_pieces(weight, DType::bf16, tunable.folder));
      draft.cast(record.values, DType::bf16, DType::f32);
    } else if (storage == LoRA::Storage::int4 && fits_four_bits(weight.shape())) {
      const auto [bytes, scales] = to_four_bits(weight, layer.weight);
      record.values = add("int4", bytes);
      record.scale = add("scale", scales);
      if (levels.empty()) levels = draft.constant(four_bit_levels());
      const std::string codes =
          draft.op("Gather", {levels, draft.cast(record.values, DType::u8, DType::i64)});
      draft.reshape(draft.op("Mul", {codes, record.scale}), weight.shape());
    } else {
      const DType dtype = storage == LoRA::Storage::bf16 ? DType::f16 : DType::i8;
      const auto [values, scale] = scaled(layer, weight, dtype, tunable.folder);
      record.values = add(dtype == DType::i8 ? "int8" : "float16", values);
      record.scale = add("scale", scale);
      draft.op("Mul", {draft.cast(record.values, dtype, DType::f32), record.scale});
    }
    draft.name_last(layer.weight);
    replaced.insert(layer.weight);
  }
  remove_initializers(tunable.model.graph, replaced);
  std::erase_if(tunable.initializers,
                [&](const InitializerInfo& info) { return replaced.contains(info.name); });
  insert_lazily(tunable.model.graph, std::move(nodes));
  return records;
}

std::set<std::string> widened_tensors(const onnx::Model& model) {
  std::set<std::string> names, halves;
  for (const onnx::Initializer& each : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&each.content);
    if (tensor && is_half(tensor->dtype()) && tensor->shape().size() > 1) halves.insert(each.name);
  }
  for (const onnx::Node& node : model.graph.nodes) {
    if (node.name.starts_with(widening_node) ||
        (is_op(node, "Cast") && node.inputs.size() == 1 && halves.contains(node.inputs[0])))
      names.insert(node.outputs.begin(), node.outputs.end());
  }
  return names;
}

bool has_packed_weights(const onnx::Model& model) {
  const auto is_packed = [](const onnx::Initializer& each) {
    const auto* tensor = std::get_if<onnx::ForeignTensor>(&each.content);
    return tensor && onnx::packed_integer(tensor->type_code);
  };
  const Census census = take_census(model);
  return std::ranges::any_of(model.graph.initializers, is_packed) ||
         std::ranges::any_of(census.counts,
                             [](const auto& op) { return is_packed_product(op.first); });
}

void widen_frozen_weights(onnx::Model& model, const std::vector<NarrowWeight>& weights,
                          const std::optional<std::string>& folder) {
  std::set<std::string> replaced;
  for (const auto& [weight, values, scale] : weights) {
    const Tensor& narrow = recorded_initializer(model, values).tensor();
    onnx::add_initializer(
        model, weight,
        scale.empty() ? cast_in_pieces(narrow, DType::f32, folder)
        : narrow.dtype() == DType::u8
            ? from_four_bits({narrow, recorded_initializer(model, scale).tensor()})
            : dequantized(narrow, recorded_initializer(model, scale).tensor(), folder));
    replaced.insert({values, scale});
  }
  remove_initializers(model.graph, replaced);
  std::erase_if(model.graph.nodes,
                [](const onnx::Node& node) { return node.name.starts_with(widening_node); });
}

}  // namespace taut
