#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/scope.hpp"

namespace taut {

/// What a lowering requires of an input.
struct Expected {
  std::optional<int> rank;
  int least_rank = 0;
};

/// One ONNX node, as its lowering sees it. It notes what the lowering asks for, so that any other
/// input or attribute is refused rather than ignored.
class OnnxNode {
 public:
  /// `inputs` are null where the node leaves one out.
  OnnxNode(const onnx::Node& proto, const Values& inputs, const Scope& scope, int64_t opset);

  const onnx::Node& proto() const { return proto_; }
  const Scope& scope() const { return scope_; }
  Body& body() const { return scope_.body(); }
  Graph& graph() const { return body().graph; }
  int64_t opset() const { return opset_; }
  /// Whether to run in training mode, given what the node itself says.
  bool is_training(bool as_exported) const;
  Mode mode() const { return body().options.mode; }

  Value input(size_t index, const Expected& expected = {}) const;
  /// Returns null if the input is left out.
  Value optional_input(size_t index) const;
  /// Returns an input with one element as a scalar, or null if it is left out.
  Value optional_scalar(size_t index) const;
  Value scalar(size_t index) const;
  /// Returns all inputs of a variadic op, which must have at least one.
  Values inputs() const;
  /// Returns the inputs from `first` on. There may be none.
  Values inputs_from(size_t first) const;
  /// These accessors also accept a sequence or an empty optional value, which the others refuse.
  Value value(size_t index) const;
  Value optional_value(size_t index) const;
  Values values_from(size_t first) const;

  /// Computes `value` now. The graph is then right only for the inputs that this had to read, so
  /// ask only for what decides a shape or stands for an attribute.
  Tensor evaluate(Value value) const { return body().evaluate(value); }
  /// Evaluates an input that lists integers.
  Ints ints(size_t index) const;
  /// Evaluates an input that is one integer.
  int64_t integer(size_t index) const { return to_ints(evaluate(scalar(index)))[0]; }
  /// Evaluates an input that lists numbers. The list is empty if the input is left out.
  std::vector<double> reals(size_t index) const;
  /// Reads a list that was the attribute `name` until it became input `index` in `since_opset`.
  std::optional<Ints> find_list(std::string_view name, size_t index, int64_t since_opset) const;
  Ints list(std::string_view name, size_t index, int64_t since_opset) const;

  /// T is int64_t, float, std::string, a vector of one of these, onnx::Initializer or onnx::Graph.
  template <class T>
  const T* find_attribute(std::string_view name) const;
  template <class T>
  const T& attribute(std::string_view name) const {
    const T* value = find_attribute<T>(name);
    require(value != nullptr, "the attribute \"{}\" is missing", name);
    return *value;
  }
  bool attribute(std::string_view name, bool fallback) const;
  int64_t attribute(std::string_view name, int fallback) const;
  double attribute(std::string_view name, float fallback) const;
  Ints attribute(std::string_view name, const Ints& fallback) const;
  /// Reads a string attribute that must be one of `choices`. The default is the first.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  /// Reads the attribute "axis" as a non-negative axis of x.
  int axis(Value x, int fallback) const;
  /// Reads an attribute that names an element type. The code 0 also gives `fallback`.
  DType dtype(std::string_view name, DType fallback) const;
  /// Accepts an attribute that cannot change the result.
  void ignore(std::string_view name) const { take(name); }

  size_t output_count() const { return proto_.outputs.size(); }
  bool wants_output(size_t index) const;

  void observe(const Observation& observation) const { body().observations.push_back(observation); }

  /// Throws if the node has an input or an attribute that was not asked for.
  void require_all_read() const;

 private:
  const onnx::Attribute* take(std::string_view name) const;

  const onnx::Node& proto_;
  const Values& inputs_;
  const Scope& scope_;
  int64_t opset_;
  mutable size_t inputs_read_ = 0;
  mutable std::vector<bool> attributes_read_;
};

/// Whether it is this op of the default domain.
bool is_op(const onnx::Node& node, std::string_view op);
/// Returns a description such as `Gemm node "head/fc"`.
std::string describe(const onnx::Node& node);
/// Returns the node's name, or else the name of its first output.
std::string label_of(const onnx::Node& node);

/// A negative axis counts from the end.
int resolve_axis(int64_t axis, int rank);
/// Resolves several axes, which must differ, and keeps their order.
Ints resolve_axes(Ints axes, int rank);
/// Throws UnsupportedError for a TensorProto.DataType that Taut lacks.
DType resolve_dtype(int64_t code);

}  // namespace taut
