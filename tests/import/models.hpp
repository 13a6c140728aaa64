#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/types.hpp"
#include "formats/onnx.hpp"

// Models spelled out as structs, so that they can hold what Builder would refuse.

namespace taut {

using Floats = std::vector<float>;

inline Tensor floats(const Floats& values) { return {{std::ssize(values)}, values}; }
inline Tensor ints(const Ints& values) { return {{std::ssize(values)}, values}; }

inline onnx::Node node(std::string op, std::vector<std::string> inputs,
                       std::vector<std::string> outputs,
                       std::vector<onnx::Attribute> attributes = {}) {
  return {.op_type = std::move(op),
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .attributes = std::move(attributes)};
}

/// A call of a function in the domain "local".
inline onnx::Node call_of(std::string function, std::vector<std::string> inputs,
                          std::vector<std::string> outputs,
                          std::vector<onnx::Attribute> attributes = {}) {
  onnx::Node call =
      node(std::move(function), std::move(inputs), std::move(outputs), std::move(attributes));
  call.domain = "local";
  return call;
}

inline onnx::Function local_function(std::string name, std::vector<std::string> inputs,
                                     std::vector<std::string> outputs,
                                     std::vector<onnx::Node> nodes) {
  return {.name = std::move(name),
          .domain = "local",
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .nodes = std::move(nodes)};
}

inline onnx::Model model_of(std::vector<onnx::Node> nodes,
                            std::vector<onnx::Initializer> initializers = {}, int64_t opset = 18) {
  return {.ir_version = 9,
          .opsets = {{.version = opset}},
          .graph = {.nodes = std::move(nodes), .initializers = std::move(initializers)}};
}

/// Normalises `x` with the initializers of batch_norm_state().
inline onnx::Node batch_norm(const std::string& x, const std::string& y, bool is_training) {
  return node("BatchNormalization", {x, "scale", "bias", "mean", "variance"}, {y},
              {{"training_mode", int64_t{is_training}}, {"momentum", 0.75f}, {"epsilon", 0.0f}});
}

inline std::vector<onnx::Initializer> batch_norm_state() {
  return {{"scale", floats({1})},
          {"bias", floats({0})},
          {"mean", floats({4})},
          {"variance", floats({16})}};
}

}  // namespace taut
