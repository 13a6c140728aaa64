#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace taut {

struct Constant {
  static constexpr std::string_view name = "constant";
  Tensor value;

  Fields fields() { return {{"value", &value}}; }
  TensorType infer() const { return type_of(value); }
  void evaluate(const Evaluation& op) const;
};

Value constant(Graph& graph, Tensor value);
/// One number everywhere. It takes no memory, being a broadcast scalar.
Value full(Graph& graph, const TensorType& type, double number);
Value full_like(Value x, double number);
/// An i64 scalar.
Value index_constant(Graph& graph, int64_t number);
Value true_constant(Graph& graph);

/// Whether all elements have the same bits.
bool is_uniform(const Tensor& tensor);

/// Returns the number if `x` is a constant with one element, or a broadcast of such a constant.
std::optional<double> uniform_value(Value x);

}  // namespace taut
