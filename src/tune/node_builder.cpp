#include "tune/node_builder.hpp"

#include <algorithm>
#include <cmath>

#include "base/digest.hpp"
#include "ops/random.hpp"

namespace taut {

std::string NodeBuilder::op(const std::string& type, std::vector<std::string> inputs,
                            std::vector<onnx::Attribute> attributes) {
  std::string output = names_.fresh_name(fmt::format("{}/{}", stem_, type));
  nodes_.push_back({.name = prefix_ + output,
                    .op_type = type,
                    .inputs = std::move(inputs),
                    .outputs = {output},
                    .attributes = std::move(attributes)});
  return output;
}

std::string NodeBuilder::constant(const Tensor& value) {
  return op("Constant", {}, onnx::constant_node("", value).attributes);
}

std::string NodeBuilder::scalar(DType dtype, double value) {
  return constant(scalar_tensor(dtype, value));
}

std::string NodeBuilder::cast(const std::string& x, DType from, DType to) {
  return from == to ? x : op("Cast", {x}, {{"to", int64_t{onnx::code_of(to)}}});
}

std::string NodeBuilder::reshape(const std::string& x, const Shape& shape) {
  return op("Reshape", {x, constant(Tensor({std::ssize(shape)}, shape))});
}

Tensor random_weight(DType dtype, const Shape& shape, uint64_t seed, const std::string& name) {
  Tensor weight(DType::f32, shape);
  const std::span<float> values = weight.mutable_values<float>();
  draw_uniform(mix_key(seed, Digest().add(name).value()), 0, values);
  const float bound = 1 / std::sqrt(static_cast<float>(shape.back()));
  for (float& value : values) value = (2 * value - 1) * bound;
  return cast(weight, dtype);
}

void add_weight(const Tunable& tunable, const std::string& name, const Tensor& value,
                InitializerInfo::Role role, std::string reason) {
  onnx::add_initializer(tunable.model, name, value);
  tunable.initializers.push_back({name, value.dtype(), value.shape(), role, std::move(reason)});
}

void remove_initializers(onnx::Graph& graph, const std::set<std::string>& names) {
  const auto is_removed = [&](const auto& x) { return names.contains(x.name); };
  std::erase_if(graph.initializers, is_removed);
  std::erase_if(graph.inputs, is_removed);
}

onnx::Initializer& recorded_initializer(onnx::Model& model, const std::string& name) {
  const auto found = std::ranges::find(model.graph.initializers, name, &onnx::Initializer::name);
  require(found != model.graph.initializers.end(), "the checkpoint has lost its tensor \"{}\"",
          name);
  return *found;
}

}  // namespace taut
