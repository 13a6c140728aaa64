#include <unordered_map>
#include <unordered_set>

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/reduce.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

// The kernel's threads share out the classes, and with fewer the logits are small anyway.
constexpr int64_t fewest_classes = 1024;

bool only_picks_rows(Value y) {
  const Slice* op = y.defined_by<Slice>();
  return op && op->box.steps.back() == 1 && y.shape().back() == y.operand(0).shape().back();
}

bool depends_on(Value x, const std::function<bool(Value)>& is_source) {
  return static_cast<bool>(first_producer(x, is_source, [](Value) { return true; }));
}

bool is_reduction(Value y, Reduction kind) {
  const Reduce* op = y.defined_by<Reduce>();
  return op && op->kind == kind;
}

/// Returns the axis of which y makes one number, in one of the ways that the kernel can.
std::optional<int> class_axis(Value y) {
  if (const auto* op = y.defined_by<ArgMax>()) return op->axis;
  if (const auto* op = y.defined_by<GatherElements>(); op && y.shape()[op->axis] == 1)
    return op->axis;
  if (!is_reduction(y, Reduction::sum) && !is_reduction(y, Reduction::log_sum_exp))
    return std::nullopt;
  const Ints& axes = y.defined_by<Reduce>()->axes;
  return axes.size() == 1 ? std::optional(static_cast<int>(axes[0])) : std::nullopt;
}

/// Whether y is a broadcast that varies along no other axis than this one.
bool is_by_class(Value y, int axis) {
  if (!y.defined_by<Broadcast>()) return false;
  const Value x = y.operand(0);
  const int own = axis - (y.rank() - x.rank());
  return x.size() == (own < 0 ? 1 : x.shape()[own]);
}

/// If y = x - reduce(x) along the axis, returns the values that lie between x and y.
Values subtracted_reduction(Value y, Reduction kind, int axis) {
  if (!applies(y, Function::sub) || !y.operand(1).defined_by<Broadcast>()) return {};
  Values path = {y.operand(1), y.operand(1).operand(0)};
  // A softmax does not depend on its shift, so it does not matter whether that has a gradient.
  const Marker* marker = path.back().defined_by<Marker>();
  if (kind == Reduction::max && marker && marker->stops_gradient)
    path.push_back(path.back().operand(0));
  const Value total = path.back();
  const bool matches = is_reduction(total, kind) && total.operand(0) == y.operand(0) &&
                       total.defined_by<Reduce>()->axes == Ints{axis};
  return matches ? path : Values{};
}

/// A view of the logits, as it acts on their rows. It is a transposition if `perm` is not empty.
struct RowView {
  Value view;
  Ints perm;
};

/// One number for each row, taken from class_weights * sign * (product + bias), where the part in
/// brackets may have gone through a log-softmax.
struct Reading {
  Value result, product, bias, class_weights;
  bool is_negated = false, is_normalized = false;
  /// The last view comes first.
  std::vector<RowView> views;
  /// All values from the product on that the result is made of.
  Values path;

  /// Readings that agree in these views have the same rows in the same order.
  Values row_choices() const {
    Values choices;
    for (const RowView& each : views) {
      if (!each.view.defined_by<Reshape>()) choices.push_back(each.view);
    }
    return choices;
  }
};

/// Notes in the reading what made `at`, and returns the operand that leads on to the product.
Value step_back(Value at, int& axis, Reading& reading) {
  if (axis == at.rank() - 1 && (only_regroups_rows(at) || only_picks_rows(at))) {
    reading.views.push_back({at});
    axis = at.operand(0).rank() - 1;
    return at.operand(0);
  }
  if (const Transpose* op = at.defined_by<Transpose>()) {
    Ints perm = without_axis(op->perm, axis);
    axis = static_cast<int>(op->perm[axis]);
    for (int64_t& source : perm) source -= source > axis;
    perm.push_back(at.rank() - 1);
    if (!std::ranges::is_sorted(perm)) reading.views.push_back({at, perm});
    return at.operand(0);
  }
  if (reading.bias) return {};
  for (const int side : {1, 0}) {
    if (!applies(at, Function::add) || !is_by_class(at.operand(side), axis)) continue;
    reading.bias = at.operand(side).operand(0);
    return at.operand(1 - side);
  }
  if (reading.is_normalized || is_reduction(reading.result, Reduction::log_sum_exp)) return {};
  if (const Values total = subtracted_reduction(at, Reduction::log_sum_exp, axis); !total.empty()) {
    reading.is_normalized = true;
    const Value x = at.operand(0);
    const Values shift = subtracted_reduction(x, Reduction::max, axis);
    reading.path = joined({reading.path, total, shift, {x}});
    return shift.empty() ? x : x.operand(0);
  }
  if (applies(at, Function::neg) && !reading.result.defined_by<ArgMax>()) {
    reading.is_negated = !reading.is_negated;
    return at.operand(0);
  }
  if (reading.class_weights || !is_reduction(reading.result, Reduction::sum)) return {};
  for (const int side : {1, 0}) {
    if (!applies(at, Function::mul) || !is_by_class(at.operand(side), axis)) continue;
    reading.class_weights = at.operand(side).operand(0);
    return at.operand(1 - side);
  }
  return {};
}

std::optional<Reading> find_reading(Value y) {
  std::optional<int> axis = class_axis(y);
  if (!axis) return std::nullopt;
  Value at = y.operand(0);
  if (at.dtype() != DType::f32 || at.shape()[*axis] < fewest_classes) return std::nullopt;
  Reading reading = {y};
  for (; at && !at.defined_by<MatMul>(); at = step_back(at, *axis, reading))
    reading.path.push_back(at);
  if (!at || at.rank() != 2 || *axis != 1) return std::nullopt;
  reading.path.push_back(reading.product = at);
  return reading;
}

/// What was done to the rows of the logits is done to those of the features.
Value features_of(const Reading& reading) {
  Value x = reading.product.operand(0);
  const int64_t features = x.shape()[1];
  for (auto each = reading.views.rbegin(); each != reading.views.rend(); ++each) {
    const Value view = each->view;
    const Shape shape = with_size(view.shape(), view.rank() - 1, features);
    const Slice* op = view.defined_by<Slice>();
    x = !each->perm.empty() ? transpose(x, each->perm)
        : op                ? slice(x, op->box, shape)
                            : reshape(x, shape);
  }
  return reshape(x, {reading.result.size(), features});
}

/// All readings of one product.
using Head = std::vector<Reading>;

/// Whether nothing but the readings needs a value that lies between them and the product.
bool is_closed(const Head& head, const UseCounts& readers) {
  std::unordered_map<Value, int> uses;
  for (const Reading& reading : head) {
    for (const Value x : reading.path) uses[x] = 0;
  }
  std::unordered_set<Value> members;
  for (const Reading& reading : head) {
    for (const Value y : joined({reading.path, {reading.result}})) {
      if (!members.insert(y).second) continue;
      for (const Value x : y.node().operands) {
        if (uses.contains(x)) ++uses[x];
      }
    }
  }
  return std::ranges::all_of(uses, [&](const auto& x) { return readers.of(x.first) == x.second; });
}

/// Returns the operands of the fused projection, or nothing if one cannot give all the readings.
Values fused_operands(const Head& head) {
  const Reading *pick = nullptr, *sum = nullptr;
  bool has_softmax = false;
  for (const Reading& each : head) {
    if (each.bias != head[0].bias || each.row_choices() != head[0].row_choices()) return {};
    has_softmax |= each.is_normalized || is_reduction(each.result, Reduction::log_sum_exp);
    if (each.result.defined_by<GatherElements>() && std::exchange(pick, &each)) return {};
    if (is_reduction(each.result, Reduction::sum) && std::exchange(sum, &each)) return {};
  }
  if (!pick || !has_softmax) return {};

  // The labels may be the model's own best classes, which the same pass cannot also find.
  const auto needs_reading = [&](Value x) {
    return x &&
           depends_on(x, [&](Value y) { return std::ranges::count(head, y, &Reading::result); });
  };
  const Value labels = pick->result.operand(1), w = pick->product.operand(1);
  if (needs_reading(labels) || (sum && needs_reading(sum->class_weights))) return {};

  const OriginScope scope(w.graph(), pick->result.node().origin);
  const auto by_class = [&](Value x, double otherwise) {
    const Shape shape = {w.shape()[1]};
    return x ? broadcast_to(reshape(x, {x.size()}), shape)
             : full(w.graph(), {w.dtype(), shape}, otherwise);
  };
  Values operands = {features_of(*pick), w, by_class(pick->bias, 0),
                     reshape(labels, {labels.size()})};
  if (sum) operands.push_back(by_class(sum->class_weights, 1));
  return operands;
}

Value from_summary(const Reading& reading, const Values& summary, const Values& operands) {
  if (reading.result.defined_by<ArgMax>()) return summary[3];
  if (is_reduction(reading.result, Reduction::log_sum_exp)) return summary[0];
  const bool is_sum = is_reduction(reading.result, Reduction::sum);
  Value y = summary[is_sum ? 4 : 1];
  if (reading.is_normalized) y = y - (is_sum ? summary[0] * sum_to(operands[4], {}) : summary[0]);
  return reading.is_negated ? -y : y;
}

/// `differences` maps each log-sum-exp that is only read to subtract a label's logit to that
/// difference. Plain cross-entropy has its own primitive, which loses no digits to large logits.
bool fuse(const Head& head, const Replacements& differences) {
  const Values operands = fused_operands(head);
  if (operands.empty()) return false;
  Graph& graph = operands[0].graph();
  const OriginScope scope(graph, head.back().result.node().origin);
  Replacements replacements;
  const auto replace = [&](Value old, Value rows) {
    (replacements[old] = reshape(rows, old.shape())).suggest_name(old.name());
  };
  const auto is_plain = [&](const Reading& total, const Reading& pick) {
    return differences.contains(total.result) && !pick.is_negated && !pick.is_normalized &&
           differences.at(total.result).operand(1) == pick.result;
  };
  if (head.size() == 1) {
    const Value losses = emit_all(ProjectedEntropy{}, operands)[0];
    replace(head[0].result, head[0].is_negated ? losses : -losses);
  } else if (head.size() == 2 && (is_plain(head[0], head[1]) || is_plain(head[1], head[0]))) {
    const Value total = head[is_plain(head[0], head[1]) ? 0 : 1].result;
    replace(differences.at(total), emit_all(ProjectedEntropy{}, operands)[0]);
  } else {
    const Values summary = emit_all(ProjectedSummary{}, operands);
    for (const Reading& each : head) replace(each.result, from_summary(each, summary, operands));
  }
  replace_values(graph, replacements);
  return true;
}

/// Whether `backward` computes the results of `forward` that have a gradient, and needs none.
bool can_stand_for(const Node& backward, const Node& forward) {
  Values operands = backward.operands;
  const Value dlosses = operands[4];
  operands.erase(operands.begin() + 4);
  if (operands.size() > 5) operands.resize(operands.size() - 2);
  return operands == forward.operands &&
         dlosses.rank() == (forward.op.as<ProjectedSummary>() ? 2 : 1) &&
         !depends_on(dlosses, [&](Value x) { return &x.node() == &forward; });
}

}  // namespace

bool fuse_entropy(Graph& graph) {
  if (!has_node<GatherElements>(graph)) return false;
  const UseCounts readers(graph);
  std::map<size_t, Head> heads;
  Replacements differences;
  for (const auto& node : graph.nodes()) {
    if (node->types.size() != 1) continue;
    const Value y = node->result();
    if (const std::optional<Reading> reading = find_reading(y))
      heads[reading->product.node().position].push_back(*reading);
    if (applies(y, Function::sub) && is_reduction(y.operand(0), Reduction::log_sum_exp) &&
        readers.of(y.operand(0)) == 1 && readers.of(y.operand(1)) == 1) {
      differences[y.operand(0)] = y;
    }
  }
  bool has_changed = false;
  for (auto& [position, head] : heads) {
    // The log-sum-exp inside a log-softmax is a part of another reading.
    Values inner;
    for (const Reading& reading : head) inner = joined({inner, reading.path});
    std::erase_if(head,
                  [&](const Reading& each) { return std::ranges::count(inner, each.result); });
    has_changed |= is_closed(head, readers) && fuse(head, differences);
  }
  return has_changed;
}

bool merge_entropy_passes(Graph& graph) {
  if (!graph.may_have<ProjectedEntropyGradient>()) return false;
  std::vector<Node*> forwards, backwards;
  for (const auto& node : graph.nodes()) {
    if (node->op.as<ProjectedEntropy>() || node->op.as<ProjectedSummary>())
      forwards.push_back(node.get());
    if (node->op.as<ProjectedEntropyGradient>()) backwards.push_back(node.get());
  }
  for (Node* backward : backwards) {
    for (Node* forward : forwards) {
      if (!can_stand_for(*backward, *forward)) continue;
      const OriginScope scope(graph, forward->origin);
      const Value losses = backward->result();
      Replacements results;
      results[forward->result()] = losses.rank() == 1 ? losses : pick(losses, 0, 0);
      if (losses.rank() == 2) results[forward->result(1)] = -pick(losses, 0, 1);
      if (forward->types.size() > 4) results[forward->result(4)] = pick(losses, 0, 2);
      replace_values(graph, results);
    }
  }
  return !backwards.empty();
}

bool limit_entropy_chunks(Graph& graph, int64_t bytes) {
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    const auto* old = node.op.as<ProjectedEntropyGradient>();
    if (!old) return {};
    ProjectedEntropyGradient op = *old;
    op.chunk = std::max<int64_t>(bytes / node.operands[2].type().byte_size() / 16, 1) * 16;
    return op.chunk < node.operands[0].shape()[0] ? emit_all(op, node.operands) : Values{};
  });
}

}  // namespace taut
