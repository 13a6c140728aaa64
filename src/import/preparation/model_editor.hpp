#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/dense_map.hpp"
#include "base/small_vector.hpp"
#include "formats/onnx.hpp"

namespace taut {

/// One input of one node.
struct Reader {
  onnx::Node* node;
  size_t slot;
};

using ReaderList = SmallVector<Reader, 1>;
using ReadersByName = DenseMap<std::string, ReaderList>;

/// How many tensors have each name, at any depth.
using NameCounts = std::unordered_map<std::string, int>;
NameCounts count_names(onnx::Graph& main);
/// `wanted`, or something like it if that is taken.
std::string claim_name(std::string wanted, NameCounts& taken);

/// Changes who reads which initializer of the main graph. Nodes and initializers stay where they
/// are until `finish`.
class ModelEditor {
 public:
  explicit ModelEditor(onnx::Model& model);

  onnx::Model& model() const { return model_; }
  /// The floating-point initializers that there were at the start, in the file's order.
  const std::vector<onnx::Initializer*>& floats() const { return floats_; }
  /// At any depth, as they were when any were first asked for.
  const ReaderList& readers(const std::string& name) const;
  /// Whether the main graph or a subgraph returns it.
  bool is_output(const std::string& name) const { return outputs_.contains(name); }

  std::string fresh_name(std::string wanted);
  void add_initializer(const std::string& name, const Tensor& value) {
    added_.push_back({name, value});
  }
  /// The node comes before all others, so it may read only initializers.
  void add_node(onnx::Node node) { first_nodes_.push_back(std::move(node)); }
  /// Takes an initializer away, or a node by its only output.
  void remove_initializer(const std::string& name) { removed_initializers_.insert(name); }
  void remove_node(const std::string& output) { removed_nodes_.insert(output); }
  void finish() &&;

 private:
  onnx::Model& model_;
  std::vector<onnx::Initializer*> floats_;
  /// Each is made when it is first needed, which for most repairs of most models is never.
  mutable std::optional<ReadersByName> readers_of_initializers_, readers_of_all_;
  std::optional<NameCounts> names_;
  std::unordered_set<std::string> outputs_, removed_initializers_, removed_nodes_;
  std::vector<onnx::Initializer> added_;
  std::vector<onnx::Node> first_nodes_;
};

}  // namespace taut
