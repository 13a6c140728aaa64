#include <algorithm>

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/shape.hpp"
#include "ops/softmax.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

// Each rule takes a node's result, and returns a simpler equal value or null.

namespace taut {
namespace {

Value uniform_constant(Value y) {
  const Constant* node = y.defined_by<Constant>();
  if (!node || y.size() < 2 || !is_uniform(node->value)) return {};
  Tensor scalar(y.dtype(), {});
  MutableElements(scalar).set(0, Elements(node->value), 0);
  return broadcast_to(constant(y.graph(), scalar), y.shape());
}

Value view_of_uniform(Value y) {
  if (!is_view(y.node().op) || !y.operand(0).defined_by<Broadcast>()) return {};
  const Value source = y.operand(0).operand(0);
  return source.size() == 1 ? broadcast_to(reshape(source, {}), y.shape()) : Value();
}

Value view_of_view(Value y) {
  if (!is_view(y.node().op)) return {};
  const Value x = y.operand(0);
  if (y.defined_by<Reshape>() && x.defined_by<Reshape>()) {
    // The name moves to the source, or a plan would have no name for it.
    x.operand(0).suggest_name(x.name());
    return reshape(x.operand(0), y.shape());
  }
  if (y.defined_by<Broadcast>() && x.defined_by<Broadcast>()) {
    return broadcast_to(x.operand(0), y.shape());
  }
  const Transpose *outer = y.defined_by<Transpose>(), *inner = x.defined_by<Transpose>();
  return outer && inner ? transpose(x.operand(0), permute(inner->perm, outer->perm)) : Value();
}

/// Dynamo transposes keys as one long stack of matrices, and joining their axes would be a copy.
Value transpose_between_reshapes(Value y) {
  if (!y.defined_by<Reshape>()) return {};
  const Transpose* transposition = y.operand(0).defined_by<Transpose>();
  if (!transposition || transposition->perm != Ints{0, 2, 1}) return {};
  const Value stack = y.operand(0).operand(0);
  if (!stack.defined_by<Reshape>()) return {};
  const Shape &matrices = stack.shape(), batch = part_of(y.shape(), 0, std::max(y.rank() - 2, 0));
  if (y.shape() != joined(batch, {matrices[2], matrices[1]})) return {};
  return transpose_matrices(reshape(stack.operand(0), joined(batch, {matrices[1], matrices[2]})));
}

/// Picking from a transposed table would copy all of it, and so would its gradient.
Value gather_before_transpose(Value y) {
  const Gather* op = y.defined_by<Gather>();
  const Transpose* transposition = op ? y.operand(0).defined_by<Transpose>() : nullptr;
  if (!transposition || (y.size() >= y.operand(0).size() && !root_weight(y.operand(0)))) return {};
  const int64_t axis = transposition->perm[op->axis], added = y.operand(1).rank();
  Ints perm;
  for (const int64_t source : transposition->perm) {
    for (int64_t i = 0; i < (source == axis ? added : 1); ++i)
      perm.push_back(source + i + (source > axis ? added - 1 : 0));
  }
  return transpose(gather(y.operand(0).operand(0), y.operand(1), static_cast<int>(axis)), perm);
}

Value arithmetic_identity(Value y) {
  const Elementwise* op = y.defined_by<Elementwise>();
  if (!op || y.node().operands.size() < 2) return {};
  const Value a = y.operand(0), b = y.operand(1);
  const std::optional<double> left = uniform_value(a), right = uniform_value(b);
  switch (op->function) {
    case Function::add: return right == 0 ? a : left == 0 ? b : Value();
    case Function::sub: return right == 0 ? a : Value();
    case Function::mul: return right == 1 ? a : left == 1 ? b : Value();
    case Function::div: return right == 1 ? a : Value();
    case Function::select: return !left ? Value() : *left != 0 ? b : y.operand(2);
    case Function::pow:
      if (right == 2) return a * a;
      if (right == 3) return a * a * a;
      return right == 0.5 ? sqrt(a) : right == 1 ? a : Value();
    default: return {};
  }
}

/// f(broadcast(a), broadcast(b)) = broadcast(f(a, b)), where that is less work.
Value elementwise_before_broadcast(Value y) {
  if (!y.defined_by<Elementwise>() && !y.defined_by<Cast>()) return {};
  Values sources;
  Shape shape;
  for (const Value operand : y.node().operands) {
    if (!operand.defined_by<Broadcast>()) return {};
    sources.push_back(operand.operand(0));
    shape = broadcast_shapes(shape, sources.back().shape());
  }
  if (element_count(shape) >= y.size()) return {};
  for (Value& source : sources) source = broadcast_to(source, shape);
  return broadcast_to(y.graph().add(y.node().op, sources).result(), y.shape());
}

/// a + scatter_add(zeros, ...) = scatter_add(a, ...). So the gradient of a gather goes straight
/// into the other gradient of its table.
Value scatter_into_addend(Value y) {
  if (!applies(y, Function::add)) return {};
  for (const int side : {1, 0}) {
    const Value sparse = y.operand(side);
    const bool scatters =
        sparse.defined_by<ScatterAdd>() || sparse.defined_by<ScatterAddElements>();
    if (!scatters || uniform_value(sparse.operand(0)) != 0) continue;
    const Values operands = {y.operand(1 - side), sparse.operand(1), sparse.operand(2)};
    return y.graph().add(sparse.node().op, operands).result();
  }
  return {};
}

/// The sum of two pads whose boxes touch is one pad. So the gradient of a split is a concat.
Value join_adjacent_pads(Value y) {
  if (!applies(y, Function::add)) return {};
  const Pad *low = y.operand(0).defined_by<Pad>(), *high = y.operand(1).defined_by<Pad>();
  const Ints ones(y.rank(), 1);
  if (!low || !high || low->box.steps != ones || high->box.steps != ones) return {};
  Value first = y.operand(0).operand(0), second = y.operand(1).operand(0);
  if (high->box.starts < low->box.starts) {
    std::swap(low, high);
    std::swap(first, second);
  }
  for (int axis = 0; axis < y.rank(); ++axis) {
    Ints end = low->box.starts;
    end[axis] += first.shape()[axis];
    const Shape matching = with_size(first.shape(), axis, second.shape()[axis]);
    if (end == high->box.starts && matching == second.shape()) {
      return pad(concat({first, second}, axis), low->box, y.shape());
    }
  }
  return {};
}

/// Also drops empty parts, such as a cache that holds nothing yet.
Value concat_of_concats(Value y) {
  const Concat* outer = y.defined_by<Concat>();
  if (!outer) return {};
  // Doubling a tensor again and again would otherwise make exponentially many operands.
  constexpr size_t max_parts = 1024;
  Values parts;
  for (const Value part : y.node().operands) {
    if (part.size() == 0 && y.size() > 0) continue;
    const Concat* inner = part.defined_by<Concat>();
    const Values pieces = inner && inner->axis == outer->axis ? part.node().operands : Values{part};
    parts.insert(parts.end(), pieces.begin(), pieces.end());
  }
  return parts == y.node().operands || parts.size() > max_parts ? Value()
                                                                : concat(parts, outer->axis);
}

/// select(is_nan(softmax), 0, softmax), which is how exporters guard attention against rows that
/// are masked throughout.
Value guarded_softmax(Value y) {
  if (!applies(y, Function::select) || uniform_value(y.operand(1)) != 0) return {};
  const Value test = y.operand(0), weights = y.operand(2);
  const Softmax* op = weights.defined_by<Softmax>();
  if (!op || !applies(test, Function::is_nan) || test.operand(0) != weights) return {};
  return emit(Softmax{op->axis, Softmax::Guard::any}, weights.operand(0));
}

Values apply_first_rule(Node& node) {
  if (node.types.size() != 1) return {};
  for (const auto rule :
       {uniform_constant, view_of_uniform, view_of_view, transpose_between_reshapes,
        gather_before_transpose, arithmetic_identity, elementwise_before_broadcast,
        scatter_into_addend, join_adjacent_pads, concat_of_concats, guarded_softmax}) {
    if (const Value simpler = rule(node.result())) return {simpler};
  }
  return {};
}

}  // namespace

bool simplify(Graph& graph) {
  // Replaced nodes must go between sweeps, or they would match again.
  while (rewrite_nodes(graph, apply_first_rule)) remove_dead_code(graph);
  return false;
}

}  // namespace taut
