#pragma once

// The compiler's insides, for people who build tools. All of it is open to change.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "taut/model.hpp"
#include "taut/plan.hpp"
#include "taut/table.hpp"

namespace taut::experimental {

/// When the operands and results of a call cross into and out of the called graph.
enum class CopyStrategy : uint8_t {
  /// Each input is copied just before its first use, and each output after its last change.
  just_in_time,
  on_enter_and_exit,
};

/// The axis along which a product x w is cut: the rows of x, the axis that is summed over, or the
/// columns of w.
enum class SerializeMode : uint8_t { input_channels, reducing_dim, output_channels };

/// A product as `factor` smaller ones, of which the last may be short.
struct Serialization {
  SerializeMode mode = SerializeMode::output_channels;
  int64_t factor = 1;
  bool operator==(const Serialization&) const = default;
};

/// When a batch runs on only the rows that can reach a result.
enum class RowPacking : uint8_t { if_faster, always, never };

/// None of these changes a result, beyond rounding. Their table is at the end of this file.
struct CompilerOptions {
  bool inline_calls = true;
  bool outline = true;
  double outline_threshold = 1;
  CopyStrategy copies = CopyStrategy::just_in_time;
  bool share_buffers = true;
  /// The key names a weight, and stands for the products whose right operand is a view of it. Where
  /// the weight is cut, each slice has its own gradient, accumulator and update.
  std::map<std::string, Serialization> serialize;
  RowPacking pack_rows = RowPacking::if_faster;
  bool operator==(const CompilerOptions&) const = default;
};

/// An ONNX op that Taut imports.
struct SupportedOp {
  /// An op outside the default domain is named "domain.Op".
  std::string name;
  std::string family;
  int64_t since_opset = 1;
};
std::vector<SupportedOp> supported_ops();

/// What one tensor of a model's main graph has to do with its weights, once repairs are made.
struct Lineage {
  std::string tensor;
  /// The initializer that the tensor is, or is a reshaped or transposed view of; "" if none.
  std::string root;
  /// For a tensor with no root that depends on no input, the first weight that it depends on.
  std::string computed_from;
  /// The other tensors with this root.
  std::vector<std::string> views;
  /// The nodes that read the root or a view of it, or the tensor itself if it has no root.
  std::vector<std::string> readers;
  /// Whether both a gather and a product read the root.
  bool is_tied_embedding = false;
  /// The name to fetch for the gradient of the root, or else of the tensor. Empty if it has none.
  std::string gradient;
  /// The root's optimizer state in a checkpoint.
  std::vector<std::string> state;
};

/// Sizes that neither `shapes` nor the model gives are taken as 1.
Lineage lineage(const Model& model, const std::string& tensor, const Shapes& shapes = {});

enum class NodeKind : uint8_t {
  normal,
  enter,
  exit,
  copy_input,
  copy_output,
  copy_modified,
  copy_loop_carried,
};

/// The phase of a run that an op belongs to. A called graph runs in its caller's.
enum class Context : uint8_t {
  weights_from_host,
  optimizer_from_host,
  normal,
  accumulate_outer,
  weights_to_host,
};

/// An op, by its graph and its place there. Graph 0 is the main one.
struct OpId {
  int graph = 0;
  int op = 0;
  bool operator==(const OpId&) const = default;
};

/// A tensor is a piece of memory: a result computed in place is its operand, modified.
struct TensorId {
  int graph = 0;
  int tensor = 0;
  bool operator==(const TensorId&) const = default;
};

struct ScheduleNode {
  NodeKind kind = NodeKind::normal;
  /// The node's op. For an enter, exit or copy node, that is its call, branch or loop.
  OpId op;
  /// Which input, output or carried value a copy moves. Inputs and outputs are counted as the op
  /// has them, so those of a branch or a loop start at input 1.
  int index = 0;
  /// This is 1 within an else branch, and otherwise 0.
  int branch = 0;
  /// True in the second pass over a loop's body, which shows what lives from trip to trip.
  bool is_duplicate = false;
  std::vector<TensorId> consumes;
  std::vector<TensorId> produces;
};

/// One entry of a graph's schedule: an op, or a piece of a call.
struct PartItem {
  enum class Kind : uint8_t { op, copy_input, copy_output, copy_modified, call_part };

  Kind kind = Kind::op;
  int op = 0;
  /// Which input or output is copied, or which part of the called graph runs.
  int index = 0;
  /// The part of its own graph in which the item lies.
  int part = 0;
  bool operator==(const PartItem&) const = default;
};

/// Returns the enumerator's own name, such as "copy_input".
std::string_view name_of(NodeKind kind);
std::string_view name_of(PartItem::Kind kind);

/// A program's ops in the order in which they run, with each called graph spelled out in place,
/// both branches of each If, and each loop's body twice. A position is an index into `nodes`.
/// An id or a position that does not exist is an InputError.
class Schedule {
 public:
  struct Data;
  explicit Schedule(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  const std::vector<ScheduleNode>& nodes() const;

  /// Returns the ops from the main graph down to the node's own.
  std::vector<OpId> call_stack(int position) const;
  /// Returns the position that has this call stack, or -1 if there is none.
  int position_of(const std::vector<OpId>& call_stack) const;
  /// Returns the exit of an enter node, or the enter of an exit node.
  int partner(int position) const;
  /// Returns the ops that call the graph, in the order in which they first run.
  std::vector<OpId> call_sites(int graph) const;
  /// Returns the graph of a call or a loop, the two of a branch, or none.
  std::vector<int> callees(OpId op) const;
  /// Returns the context's first and last position, or -1 twice if it has no node.
  std::pair<int, int> span_of(Context context) const;

  int64_t bytes(TensorId tensor) const;
  /// Returns the positions that consume or produce the tensor, ascending.
  std::vector<int> uses(TensorId tensor) const;
  /// `modifies` returns whether the node changes what the tensor holds, and `overwrites` whether it
  /// writes all of the tensor and reads none of it.
  bool modifies(int position, TensorId tensor) const;
  bool overwrites(int position, TensorId tensor) const;
  /// Returns the half-open intervals of positions in which the tensor's contents matter.
  std::vector<std::pair<int, int>> liveness(TensorId tensor) const;

  int graph_count() const;
  /// A graph is compiled once, into consecutive parts, between which its callers copy.
  int part_count(int graph) const;
  /// Returns the half-open range of parts of its graph that an op takes part in.
  std::pair<int, int> parts_of(OpId op) const;
  std::vector<PartItem> items(int graph) const;
  /// Returns the items of one call.
  std::vector<PartItem> items(OpId call) const;

  /// Outside the main graph, ops and tensors are called "graph/name". A tensor has the name of the
  /// first value that it holds, or a number such as "%3".
  std::string name(int graph) const;
  std::string name(OpId op) const;
  std::string name(TensorId tensor) const;
  /// Returns the tensors that ever hold a value of this name, with or without its graph's scope.
  std::vector<TensorId> find_tensors(const std::string& name) const;
  /// Does what find_tensors does, but throws InputError if there is no such tensor.
  std::vector<TensorId> tensors(const std::string& name) const;

  /// Returns one line for each node.
  std::string to_string() const;
  /// Returns the items of each graph, part by part.
  std::string describe_parts() const;
  /// Describes the producers, readers, writers and lifetimes of the tensors of this name.
  std::string describe_tensor(const std::string& name) const;

 private:
  std::shared_ptr<const Data> data_;
};

/// Returns the schedule of the program that a plan describes. It doubles with each nested loop, and
/// one of more than a few million nodes is an UnsupportedError.
Schedule schedule(const Plan& plan);

/// The start of the names of one kind of generated tensor.
struct ReservedPrefix {
  std::string prefix;
  /// The group is a text such as "optimizer state" or "autodiff".
  std::string group;
};

/// Lists Taut's and PopART's prefixes. A model may use any name that Taut does not generate too.
const std::vector<ReservedPrefix>& reserved_prefixes();
/// Takes reserved prefixes off the front until none is left, and the longest first.
std::string strip_prefixes(std::string_view name);

/// Returns "Gradient___x" for "x", and "" for "".
std::string gradient_name(std::string_view name);
/// Returns "Gradient___<op>_<operand>", the name of what one operand adds to a gradient.
std::string edge_gradient_name(int64_t op, int64_t operand);
/// Returns "x__re" for "x".
std::string recomputed_name(std::string_view name);
/// Returns "F/x" for the value x of the graph F. Scopes nest, and the main graph's is empty.
std::string scoped(std::string_view scope, std::string_view name);

/// Returns the name of the graph that computes the gradients of the graph `forward`.
std::string backward_graph_name(std::string_view forward);

/// Maps names between a forward graph F and its backward graph B. A name in the wrong scope, or a
/// gradient's without its prefix, is an InputError.
struct GradientScopes {
  std::string forward;
  std::string backward;

  /// These map "F/x" to "B/Gradient___x", and back.
  std::string forward_to_gradient(std::string_view name) const;
  std::string gradient_to_forward(std::string_view name) const;
  /// These map "F/x" to "B/x", which is x saved or computed again, and back.
  std::string forward_to_clone(std::string_view name) const;
  std::string clone_to_forward(std::string_view name) const;
};

/// Returns the type and shape of each tensor of the main graph, without running or compiling it.
/// The inputs must have fixed shapes. A tensor whose size depends on data is left out.
std::vector<TensorInfo> tensor_types(const Model& model);

/// A model's Loop may never end. So while one runs whose trip count is above 65,536 or absent,
/// `check` is called about ten times a second, on the thread that started the run. If it throws,
/// the run ends with that exception. It is also called between the steps of `fit`, and while a job
/// is fitted to its budget. There is one for the whole process; null removes it.
void set_interruption_check(void (*check)());

}  // namespace taut::experimental

namespace taut::table {

inline Choices choices(experimental::CopyStrategy) { return {"just_in_time", "on_enter_and_exit"}; }
inline Choices choices(experimental::RowPacking) { return {"if_faster", "always", "never"}; }
inline Choices choices(experimental::SerializeMode) {
  return {"input_channels", "reducing_dim", "output_channels"};
}

void list_fields(experimental::Serialization& x, auto field) {
  field(x.mode, "mode", "The axis to cut");
  field(x.factor, "factor", "The number of pieces", {.minimum = 1});
}

void list_fields(experimental::CompilerOptions& x, auto field) {
  field(x.inline_calls, "inline_calls", "Optimise across the model's calls", {.flag = "inline"});
  field(x.outline, "outline", "Turn repeated sequences of kernels into called graphs");
  field(x.outline_threshold, "outline_threshold",
        "What outlining must save; a product counts 1000 and another kernel 0.1");
  field(x.copies, "copies", "When operands and results cross into and out of a called graph");
  field(x.share_buffers, "share_buffers", "Let a called graph work on its caller's memory",
        {.flag = "share"});
  field(x.serialize, "serialize",
        "Cut its products along output-channels (the default), input-channels or reducing-dim",
        {.value = "WEIGHT=[MODE,]FACTOR"});
  field(x.pack_rows, "pack_rows", "When to skip the rows that cannot reach a result");
}

}  // namespace taut::table
