#include "passes/more_padding.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "base/strides.hpp"
#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ops/attention.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/products.hpp"
#include "ops/reduce.hpp"
#include "ops/softmax.hpp"
#include "passes/cuts.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

// The conditions are computed within the room that a budget has for reading data.
constexpr int64_t most_evaluated_bytes = 4 << 20;
constexpr int deepest_term = 12;

/// Returns for each node whether it is a constant, or follows from the data with no weight and no
/// product.
std::vector<bool> find_masks(const Graph& graph) {
  std::vector<bool> is_cheap, is_mask;
  for (const auto& node : graph.nodes()) {
    const Input* input = node->op.as<Input>();
    const auto cheap = [&](Value x) -> bool { return is_cheap[x.node().position]; };
    is_cheap.push_back(input ? input->role == Role::data
                             : !is_product(node->op) && node->op.regions().empty() &&
                                   std::ranges::all_of(node->operands, cheap));
  }
  is_mask = dependents_of(graph, [](Value) { return true; });
  for (const auto& node : graph.nodes()) {
    const size_t i = node->position;
    is_mask[i] =
        node->op.as<Constant>() || (is_mask[i] && is_cheap[i] && !node->op.as<Broadcast>());
  }
  return is_mask;
}

/// Returns for each operand the axis whose entries are those of y's `axis`, one for one.
std::optional<Axes> same_axes(Value y, int axis) {
  const int64_t size = y.shape()[axis];
  const std::optional<Cuts> cuts = operand_cuts(y, {axis, 1}, size);
  if (!cuts) return std::nullopt;
  Axes axes;
  for (const Cut cut : *cuts) {
    const Value x = y.operand(axes.size());
    if (cut.axis != whole && x.shape()[cut.axis] != size) return std::nullopt;
    axes.push_back(cut.axis);
  }
  return axes;
}

Graph extract_with_data(const Graph& graph, const Values& results) {
  Values data;
  for (const Value input : graph.inputs()) {
    if (input.defined_by<Input>()->role == Role::data) data.push_back(input);
  }
  return extract(graph, data, results);
}

std::vector<Tensor> evaluate_on(const Graph& graph, const Tensors& arrays) {
  Evaluator value_of([&](Value x) { return convert(arrays.at(x.name()), x.dtype(), x.name()); });
  std::vector<Tensor> results;
  for (const Value x : graph.output_values()) results.push_back(value_of(x));
  return results;
}

/// Calls `test` with the index of each element of `shape` that lies within `extent`, in order.
bool all_within(const Shape& shape, const Shape& extent, const std::function<bool(int64_t)>& test) {
  const Ints strides = row_major_strides(shape);
  for (int64_t i = 0, size = element_count(shape); i < size; ++i) {
    bool is_within = true;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      is_within &= i / strides[axis] % shape[axis] < extent[axis];
    if (is_within && !test(i)) return false;
  }
  return true;
}

}  // namespace

class PaddingProof::Search {
 public:
  Search(const Graph& shorter, Graph& longer)
      : shorter_(shorter),
        longer_(longer),
        is_short_mask_(find_masks(shorter)),
        is_mask_(find_masks(longer)) {}

  std::optional<PaddingProof> run() && {
    for (size_t i = 0; i < longer_.outputs.size(); ++i) {
      open_.emplace_back(shorter_.outputs[i].value, longer_.outputs[i].value);
      if (open_.back().first.type() != open_.back().second.type()) return std::nullopt;
    }
    std::set<std::tuple<size_t, int, size_t, int>> seen;
    while (!open_.empty()) {
      const auto [a, b] = open_.back();
      open_.pop_back();
      const bool is_new =
          seen.emplace(a.node().position, a.index(), b.node().position, b.index()).second;
      if (is_new && !agrees(a, b)) return std::nullopt;
    }
    proof_.shorter_ = extract_with_data(shorter_, of_shorter_);
    proof_.longer_ = extract_with_data(longer_, of_longer_);
    int64_t bytes = 0;
    for (const Graph* graph : {&proof_.shorter_, &proof_.longer_}) {
      for (const auto& node : graph->nodes()) {
        for (const TensorType& type : node->types) bytes += type.byte_size();
      }
    }
    return bytes <= most_evaluated_bytes ? std::optional(std::move(proof_)) : std::nullopt;
  }

 private:
  bool is_mask(Value b) const { return is_mask_[b.node().position]; }

  bool require_that(Condition::Kind kind, Value b, const Shape& extent, int axis = 0) {
    proof_.conditions_.push_back({kind, extent, axis});
    of_longer_.push_back(b);
    return true;
  }

  /// Returns whether b agrees with a, if all that this adds to `open_` and the conditions holds.
  bool agrees(Value a, Value b) {
    if (a.dtype() != b.dtype() || !std::ranges::equal(a.shape(), b.shape(), std::less_equal()))
      return false;
    const Node &x = a.node(), &y = b.node();
    if (x.op.as<Constant>() && x.op == y.op) return true;
    if (is_short_mask_[x.position] && is_mask(b)) {
      of_shorter_.push_back(a);
      return require_that(Condition::agrees, b, a.shape());
    }
    if (a.index() != b.index() || x.operands.size() != y.operands.size() ||
        with_shape(x.op, {}) != with_shape(y.op, {}))
      return false;
    if (x.op.as<Input>()) return a.name() == b.name();
    for (size_t i = 0; i < x.operands.size(); ++i) {
      if (x.operands[i].rank() != y.operands[i].rank()) return false;
      open_.emplace_back(x.operands[i], y.operands[i]);
    }
    // These read each entry by its place, wherever the operand ends.
    if (x.op.as<Slice>() || x.op.as<Gather>()) return true;

    // Every longer axis of an operand must be accounted for.
    std::set<std::pair<size_t, int>> settled;
    const auto* softmax = x.op.as<Softmax>();
    for (int axis = 0; axis < a.rank(); ++axis) {
      if (a.shape()[axis] == b.shape()[axis]) continue;
      const bool is_normalized = softmax && axis == softmax->axis;
      if (is_normalized && !ends_hidden(b.operand(0), a.shape(), axis)) return false;
      const std::optional<Axes> axes = is_normalized ? Axes{axis} : same_axes(b, axis);
      if (!axes || (!is_normalized && axes != same_axes(a, axis))) return false;
      for (size_t i = 0; i < axes->size(); ++i) settled.emplace(i, (*axes)[i]);
    }
    for (size_t i = 0; i < x.operands.size(); ++i) {
      for (int axis = 0; axis < x.operands[i].rank(); ++axis) {
        const bool is_longer = x.operands[i].shape()[axis] != y.operands[i].shape()[axis];
        if (is_longer && !settled.contains({i, axis}) && !adds_zeros(a, b, i, axis)) return false;
      }
    }
    return true;
  }

  /// Whether the op sums along this axis of an operand, and along no other that is longer, and the
  /// further terms are 0.
  bool adds_zeros(Value a, Value b, size_t operand, int axis) {
    const int last = a.operand(operand).rank() - 1;
    if (a.defined_by<MatMul>() && axis == last - static_cast<int>(operand)) {
      // One of the two operands answers for both.
      return operand == 1 || ends_in_zeros(a.operand(0), b.operand(0), last) ||
             ends_in_zeros(a.operand(1), b.operand(1), last - 1);
    }
    const auto* sum = a.defined_by<Reduce>();
    if (!sum || sum->kind != Reduction::sum) return false;
    const auto is_longer = [&](int64_t each) {
      return a.operand(0).shape()[each] != b.operand(0).shape()[each];
    };
    return std::ranges::count_if(sum->axes, is_longer) == 1 &&
           ends_in_zeros(a.operand(0), b.operand(0), axis);
  }

  /// Whether the rows of b that a has too are 0 from a's end on. The two must also be shown to
  /// agree.
  bool ends_in_zeros(Value a, Value b, int axis, int depth = 0) {
    if (uniform_value(b) == 0) return true;
    if (axis == whole || depth > deepest_term || a.rank() != b.rank()) return false;
    if (is_mask(b)) return require_that(Condition::ends_in_zeros, b, a.shape(), axis);
    if (const auto* softmax = b.defined_by<Softmax>()) return softmax->axis == axis;
    const std::optional<Axes> axes = same_axes(b, axis);
    if (!axes || a.node().operands.size() != axes->size()) return false;
    const auto in = [&](size_t i) {
      return ends_in_zeros(a.operand(i), b.operand(i), (*axes)[i], depth + 1);
    };
    if (applies(b, Function::mul)) return in(1) || in(0);
    if (applies(b, Function::select)) return in(1) && in(2);
    return (is_view(b.node().op) || b.defined_by<Cast>()) && !b.defined_by<Slice>() && in(0);
  }

  bool ends_hidden(Value scores, const Shape& extent, int axis) {
    const Value bias = bias_in(scores, 0);
    if (!bias) return false;
    const Shape shape = joined(Shape(scores.rank() - bias.rank(), 1), bias.shape());
    return shape[axis] == scores.shape()[axis] &&
           require_that(Condition::ends_hidden, reshape(bias, shape), extent, axis);
  }

  /// Returns what masks make of scores that are 0, or null if there are no masks. It is as small as
  /// broadcasting allows.
  Value bias_in(Value b, int depth) {
    if (is_mask(b)) return b;
    if (depth > deepest_term) return {};
    const auto in = [&](size_t i) { return bias_in(b.operand(i), depth + 1); };
    if (b.defined_by<Broadcast>()) return in(0);
    if (applies(b, Function::add)) {
      const Value left = in(0), right = in(1);
      return left && right ? left + right : left ? left : right;
    }
    if (!applies(b, Function::select)) return {};
    Value condition = b.operand(0);
    if (condition.defined_by<Broadcast>()) condition = condition.operand(0);
    if (!is_mask(condition)) return {};
    const Value then = in(1), otherwise = in(2), zero = full(longer_, {b.dtype(), {}}, 0);
    return select(condition, then ? then : zero, otherwise ? otherwise : zero);
  }

  const Graph& shorter_;
  Graph& longer_;
  std::vector<bool> is_short_mask_, is_mask_;
  /// The pairs that must still be shown to agree.
  std::vector<std::pair<Value, Value>> open_;
  Values of_shorter_, of_longer_;
  PaddingProof proof_;
};

std::optional<PaddingProof> PaddingProof::find(const Graph& shorter, Graph& longer) {
  return Search(shorter, longer).run();
}

bool PaddingProof::holds_for(const Tensors& shorter, const Tensors& longer) const {
  const std::vector<Tensor> twins = evaluate_on(shorter_, shorter);
  const std::vector<Tensor> masks = evaluate_on(longer_, longer);
  auto twin = twins.begin();
  for (size_t i = 0; i < conditions_.size(); ++i) {
    const Condition& condition = conditions_[i];
    const Shape &shape = masks[i].shape(), &extent = condition.extent;
    const Elements mask(masks[i]);
    if (condition.kind == Condition::agrees) {
      const Elements other(*twin++);
      int64_t next = 0;
      const auto is_same = [&](int64_t at) {
        const std::byte* const own = mask.address(at);
        return std::equal(own, own + size_of(mask.dtype()), other.address(next++));
      };
      if (!all_within(shape, extent, is_same)) return false;
      continue;
    }
    const int axis = condition.axis;
    const int64_t stride = row_major_strides(shape)[axis];
    const auto row_holds = [&](int64_t start) {
      double largest = -INFINITY;
      for (int64_t place = 0; place < shape[axis]; ++place) {
        const double x = mask.real(start + place * stride);
        if (place < extent[axis]) {
          largest = std::max(largest, x);
        } else if (condition.kind == Condition::ends_in_zeros
                       ? x != 0
                       : !(x - largest <= Attention::hiding_bias)) {
          return false;
        }
      }
      return true;
    };
    if (!all_within(shape, with_size(extent, axis, 1), row_holds)) return false;
  }
  return true;
}

}  // namespace taut
