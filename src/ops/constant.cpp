#include "ops/constant.hpp"

#include <algorithm>

#include "base/pieces.hpp"
#include "ops/shape.hpp"

namespace taut {

void Constant::evaluate(const Evaluation& op) const {
  std::copy_n(Elements(value).address(), value.byte_size(), op.out[0].mutable_address());
}

Value constant(Graph& graph, Tensor value) {
  return graph.add(Op(Constant{std::move(value)}), {}).result();
}

Value full(Graph& graph, const TensorType& type, double number) {
  return broadcast_to(constant(graph, scalar_tensor(type.dtype, number)), type.shape);
}

Value full_like(Value x, double number) { return full(x.graph(), x.type(), number); }

Value index_constant(Graph& graph, int64_t number) {
  return constant(graph, Tensor(Shape(), Ints{number}));
}

Value true_constant(Graph& graph) { return full(graph, {DType::boolean, {}}, 1); }

bool is_uniform(const Tensor& tensor) {
  const std::string_view bytes = bytes_of(tensor);
  const size_t size = size_of(tensor.dtype());
  return bytes.empty() || are_same_bytes(bytes.substr(0, bytes.size() - size), bytes.substr(size));
}

std::optional<double> uniform_value(Value x) {
  if (x.defined_by<Broadcast>()) x = x.operand(0);
  if (!x.defined_by<Constant>() || x.size() != 1) return std::nullopt;
  return x.defined_by<Constant>()->value.item();
}

}  // namespace taut
