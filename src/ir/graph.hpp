#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/op.hpp"

namespace taut {

/// One result of one node. It never changes. A default one is null, and stands for "none".
class Value {
 public:
  Value() = default;
  Value(Node* node, int index) : node_(node), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;

  Node& node() const { return *node_; }
  int index() const { return index_; }
  Graph& graph() const;

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  int64_t size() const { return type().size(); }

  /// The name is only for people to read. It may be empty, and need not be unique.
  const std::string& name() const;
  /// Gives the value this name unless it has one.
  void suggest_name(std::string_view name) const;

  /// Returns the primitive that made the value, or null if it is of another kind.
  template <class Primitive>
  const Primitive* defined_by() const;
  /// Returns an operand of the node that made the value.
  Value operand(size_t index) const;

 private:
  Node* node_ = nullptr;
  int index_ = 0;
};

/// What a node stands for in the user's terms, such as `Gemm node "head/fc"`. May be null.
using Origin = std::shared_ptr<const std::string_view>;

/// The types of a node's results, which other nodes may have too.
class SharedTypes {
 public:
  SharedTypes() = default;
  explicit SharedTypes(Types types) : all_(std::make_shared<const Types>(std::move(types))) {}

  explicit operator bool() const { return all_ != nullptr; }
  const Types& operator*() const { return *all_; }
  size_t size() const { return all_->size(); }
  bool empty() const { return all_->empty(); }
  const TensorType& operator[](size_t index) const { return (*all_)[index]; }
  const TensorType* begin() const { return all_->begin(); }
  const TensorType* end() const { return all_->end(); }

 private:
  std::shared_ptr<const Types> all_;
};

inline constexpr size_t cache_line_bytes = 64;

/// The fields that every pass reads come first, and fit in two cache lines.
struct alignas(cache_line_bytes) Node {
  Graph* graph = nullptr;
  /// The node's index in the graph's list of nodes.
  size_t position = 0;
  Op op;
  Values operands;
  SharedTypes types;
  SmallVector<std::string, 1> names;
  Origin origin;

  Value result(size_t index = 0) { return {this, static_cast<int>(index)}; }
  Values results();
};

/// Destroys a node without freeing its memory, which belongs to the graph.
struct DestroyNode {
  void operator()(Node* node) const;
};
using OwnedNode = std::unique_ptr<Node, DestroyNode>;
class NodeStore;

/// Data is fed for each run. The other roles are state, which is found by name and outlives a run.
/// A fixed weight never changes, so work on it alone is done once.
enum class Role : uint8_t { data, weight, statistic, optimizer_state, fixed };

/// The entries from `first` on, along one axis of a piece of state of the shape `whole`.
struct StatePart {
  int axis = 0;
  int64_t first = 0;
  Shape whole;
};

/// The op of a graph's inputs.
struct Input {
  static constexpr std::string_view name = "input";
  TensorType type;
  Role role = Role::data;
  /// This is set if the input is only a slice of the state of its name. Slices do not overlap.
  std::optional<StatePart> part;
  /// If set, the input is fixed, and this graph computes it from the weights that its inputs name.
  Region formula;

  /// Returns the type of the whole state, even if the input is only a part of it.
  TensorType whole_type() const { return part ? TensorType{type.dtype, part->whole} : type; }
  TensorType infer() const { return type; }
  void evaluate(const Evaluation&) const;
};

struct Output {
  std::string name;
  Value value;
};

/// After a run, the input `state` holds `value`.
struct Update {
  Value state;
  Value value;
};

/// Nodes in an order in which each follows its operands, and the values that leave the graph.
class Graph {
 public:
  using Nodes = std::vector<OwnedNode>;

  Graph() = default;
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  /// Returns an empty graph that shares this graph's node storage and its current origin.
  Graph new_region();

  Value add_input(std::string_view name, TensorType type, Role role = Role::data);
  Value add_input(std::string_view name, Input input);
  /// Appends a node with the current origin. Throws if the op's type rule refuses the operands.
  Node& add(Op op, Values operands);
  /// Appends a copy of a node of any graph, with new operands of the same types.
  Node& add_copy(const Node& node, Values operands);
  /// Replaces a node's op and operands in place. It must give the same results, and may give more.
  void extend(Node& node, Op op, Values operands);
  /// Sets `origin`, which describes the nodes that are added next.
  void describe_next(std::string_view description);

  const Nodes& nodes() const { return nodes_; }
  const Values& inputs() const { return inputs_; }
  /// Returns false only if the graph has none of these primitives, so that a pass can be skipped.
  template <class... Primitives>
  bool may_have() const {
    return (kinds_[Op::kind_of<Primitives>()] || ...);
  }
  Values output_values() const;
  /// The outputs, the new values of state, and the gates.
  Values roots() const;

  /// A pass takes all nodes out with take_nodes, and returns the ones that stay with put_back.
  Nodes take_nodes();
  void put_back(OwnedNode node);

  /// For a region, this is the scope of its values' names. It may be empty, and need not be unique.
  std::string name;
  std::vector<Output> outputs;
  std::vector<Update> updates;
  /// Checks that must all have passed before any state is written.
  Values gates;
  /// Whether the graph's only loop runs over micro-batches, and is followed by the weight update.
  bool accumulates = false;
  /// Each new node gets this origin.
  Origin origin;

 private:
  NodeStore& store();
  SharedTypes infer(const Op& op, const Values& operands);

  std::shared_ptr<NodeStore> store_;
  Nodes nodes_;
  Values inputs_;
  std::bitset<256> kinds_;
};

/// Sets a graph's origin until the end of the scope.
class OriginScope {
 public:
  OriginScope(Graph& graph, Origin origin);
  OriginScope(Graph& graph, std::string_view description);
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope();

 private:
  Graph& graph_;
  Origin previous_;
};

inline Graph& Value::graph() const { return *node_->graph; }
inline const TensorType& Value::type() const { return node_->types[index_]; }
inline const std::string& Value::name() const { return node_->names[index_]; }
inline Value Value::operand(size_t index) const { return node_->operands[index]; }
template <class Primitive>
const Primitive* Value::defined_by() const {
  return node_->op.as<Primitive>();
}

/// Returns the values from `first` up to, but not including, `end`.
Values part_of(const Values& values, size_t first, size_t end);
Values joined(std::initializer_list<Values> lists);
Types types_of(const Values& values);

/// Adds a node to the graph of its operands.
template <class Primitive>
Values emit_all(Primitive primitive, const Values& operands) {
  return operands.front().graph().add(Op(std::move(primitive)), operands).results();
}

template <class Primitive, class... Rest>
Value emit(Primitive primitive, Value first, Rest... rest) {
  return first.graph().add(Op(std::move(primitive)), {first, rest...}).result();
}

}  // namespace taut

template <>
struct std::hash<taut::Value> {
  size_t operator()(const taut::Value& value) const noexcept {
    return std::hash<const void*>{}(&value.node()) + value.index();
  }
};
