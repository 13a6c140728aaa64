#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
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

/// Visits the graph, and then those inside its nodes.
void for_each_graph(onnx::Graph& graph, const std::function<void(onnx::Graph&)>& visit);

/// Visits each name that the node reads, also from inside its subgraphs.
void for_each_read(const onnx::Node& node, const std::function<void(const std::string&)>& visit);

bool is_any_of(const onnx::Node& node, std::initializer_list<std::string_view> ops);
/// Returns the tensor in the attribute "value" of a Constant node, or null for any other node.
const Tensor* constant_tensor(const onnx::Node& node);

/// Whether the result holds elements of the first input, perhaps moved or in another type.
bool only_rearranges(const onnx::Node& node);
/// Whether this input is the kernel of a convolution, or a matrix of a product or recurrent layer.
bool is_kernel(const Reader& reader);
/// Returns the other input of the reader's node if that has two inputs, and otherwise "".
const std::string& other_operand(const Reader& reader);

/// How many tensors have each name, at any depth.
using NameCounts = std::unordered_map<std::string, int>;
NameCounts count_names(onnx::Graph& main);
/// Returns `wanted`, with underscores appended until it is unused, and marks the name as taken.
std::string claim_name(std::string wanted, NameCounts& taken);

/// Changes who reads which initializer of the main graph. Nodes and initializers stay where they
/// are until `finish`.
class ModelEditor {
 public:
  explicit ModelEditor(onnx::Model& model);

  onnx::Model& model() const { return model_; }
  /// The floating-point initializers that there were at the start, in the file's order.
  const std::vector<onnx::Initializer*>& floats() const { return floats_; }
  /// Returns a tensor's readers at any depth. The lists are built once, and miss later edits.
  const ReaderList& readers(const std::string& name) const;
  /// Returns the readers, but looks through nodes that only rearrange the tensor.
  std::vector<Reader> final_readers(const std::string& name) const;
  /// The value of one of `floats`, or null.
  const Tensor* find_float(const std::string& name) const;
  /// Whether the main graph or a subgraph returns it.
  bool is_output(const std::string& name) const { return outputs_.contains(name); }

  std::string fresh_name(std::string wanted);
  void add_initializer(const std::string& name, const Tensor& value) {
    added_.push_back({name, value});
  }
  /// The node comes before all others, so it may read only initializers.
  void add_node(onnx::Node node) { first_nodes_.push_back(std::move(node)); }
  /// The new node comes just before `node`, which is at any depth, and after those added so far.
  void add_before(const onnx::Node& node, onnx::Node added) {
    before_[&node].push_back(std::move(added));
  }
  /// Applies an op to the first output of `node` and an operand, for all who read that output.
  void apply_after(onnx::Node& node, const std::string& op, const std::string& operand);
  /// Gives an initializer a value of another type or shape, from which `restoring` computes what it
  /// was. Its readers then read that node's output.
  void store_as(onnx::Initializer& initializer, const Tensor& value, onnx::Node restoring);
  /// Takes an initializer away, or a node by its only output.
  void remove_initializer(const std::string& name) { removed_initializers_.insert(name); }
  void remove_node(const std::string& output) { removed_nodes_.insert(output); }
  void finish() &&;

 private:
  void insert_nodes(onnx::Graph& graph);

  onnx::Model& model_;
  std::vector<onnx::Initializer*> floats_;
  DenseMap<std::string, const Tensor*> floats_by_name_;
  /// These indices are built on first use, which most repairs of most models never reach.
  mutable std::optional<ReadersByName> readers_of_initializers_, readers_of_all_;
  std::optional<NameCounts> names_;
  std::unordered_set<std::string> outputs_, removed_initializers_, removed_nodes_;
  std::vector<onnx::Initializer> added_;
  std::vector<onnx::Node> first_nodes_;
  std::unordered_map<const onnx::Node*, std::vector<onnx::Node>> before_, after_;
  std::unordered_map<std::string, std::string> new_types_;
};

}  // namespace taut
