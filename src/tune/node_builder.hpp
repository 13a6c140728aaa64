#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "import/preparation/model_editor.hpp"
#include "tune/tuning.hpp"

// These helpers add and remove the nodes and weights of heads, adapters and narrow weights.

namespace taut {

/// Appends nodes to a list. Each call returns the name of its node's output.
class NodeBuilder {
 public:
  /// Each output gets a fresh name that starts with `stem`. Its node's name has `prefix` in front.
  NodeBuilder(ModelEditor& names, std::vector<onnx::Node>& nodes, std::string prefix,
              std::string stem)
      : names_(names), nodes_(nodes), prefix_(std::move(prefix)), stem_(std::move(stem)) {}

  std::string op(const std::string& type, std::vector<std::string> inputs,
                 std::vector<onnx::Attribute> attributes = {});
  std::string constant(const Tensor& value);
  std::string scalar(DType dtype, double value);
  std::string cast(const std::string& x, DType from, DType to);
  std::string reshape(const std::string& x, const Shape& shape);
  /// Gives the last node's output this name.
  void name_last(const std::string& name) { nodes_.back().outputs[0] = name; }

 private:
  ModelEditor& names_;
  std::vector<onnx::Node>& nodes_;
  std::string prefix_, stem_;
};

/// Draws uniformly within 1 / sqrt(the size of the last axis), as PyTorch starts a linear layer.
Tensor random_weight(DType dtype, const Shape& shape, uint64_t seed, const std::string& name);

void add_weight(const Tunable& tunable, const std::string& name, const Tensor& value,
                InitializerInfo::Role role, std::string reason);

/// Removes these initializers from the main graph, along with their declarations as inputs.
void remove_initializers(onnx::Graph& graph, const std::set<std::string>& names);

/// Returns an initializer that a checkpoint's manifest names. Throws if the model lacks it.
onnx::Initializer& recorded_initializer(onnx::Model& model, const std::string& name);

}  // namespace taut
