#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/indexing.hpp"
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

/// What was done to the rows of the logits is done to those of the features.
Value with_views(Value x, const Values& views) {
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    const Shape shape = with_size(view->shape(), view->rank() - 1, x.shape().back());
    const Slice* op = view->defined_by<Slice>();
    x = op ? slice(x, op->box, shape) : reshape(x, shape);
  }
  return x;
}

/// Maps each value to the arg max along its last axis, if the graph computes that.
Replacements find_arg_maxima(const Graph& graph) {
  Replacements found;
  for (const auto& node : graph.nodes()) {
    const ArgMax* op = node->op.as<ArgMax>();
    if (op && op->axis == node->types[0].rank() - 1) found[node->operands[0]] = node->result();
  }
  return found;
}

bool depends_on(Value x, const std::function<bool(Value)>& is_source) {
  return static_cast<bool>(first_producer(x, is_source, [](Value) { return true; }));
}

/// Fuses y = log_sum_exp(logits) - gather_elements(logits, labels). If the graph also takes the arg
/// max of the logits, `more` receives the replacement for that.
Value fused(Value y, const UseCounts& readers, const Replacements& arg_maxima, Replacements& more) {
  if (!applies(y, Function::sub) || y.dtype() != DType::f32) return {};
  const Value total = y.operand(0), score = y.operand(1);
  const Reduce* sum = total.defined_by<Reduce>();
  const GatherElements* pick = score.defined_by<GatherElements>();
  if (!sum || !pick || readers.of(total) != 1 || readers.of(score) != 1) return {};
  Value at = total.operand(0), bias;
  const int last = at.rank() - 1;
  const int64_t classes = at.shape()[last];
  Value best = arg_maxima.contains(at) ? arg_maxima.at(at) : Value();
  // The labels may depend on this arg max, or on that of another fused head that does.
  const auto is_best = [&](Value x) { return x == best || more.contains(x); };
  if (best && depends_on(score.operand(1), is_best)) best = {};
  if (sum->kind != Reduction::log_sum_exp || sum->axes != Ints{last} || pick->axis != last ||
      score.operand(0) != at || readers.of(at) != (best ? 3 : 2) || classes < fewest_classes) {
    return {};
  }

  Values views;
  while (!at.defined_by<MatMul>()) {
    int side = 0;
    if (only_regroups_rows(at) || only_picks_rows(at)) {
      views.push_back(at);
    } else if (!bias && applies(at, Function::add)) {
      side = is_one_row(at.operand(0)) ? 1 : 0;
      if (!is_one_row(at.operand(1 - side))) return {};
      bias = at.operand(1 - side).operand(0);
    } else {
      return {};
    }
    at = at.operand(side);
    if (readers.of(at) != 1) return {};
  }
  if (at.rank() != 2) return {};

  const Value x = reshape(with_views(at.operand(0), views), {y.size(), at.operand(0).shape()[1]});
  bias = bias ? reshape(bias, {classes}) : full(y.graph(), {y.dtype(), {classes}}, 0);
  const Values operands = {x, at.operand(1), bias, reshape(score.operand(1), {y.size()})};
  if (!best) return reshape(emit_all(ProjectedEntropy{}, operands)[0], y.shape());
  const Values summary = emit_all(ProjectedSummary{}, operands);
  more[best] = reshape(summary[3], best.shape());
  return reshape(summary[0] - summary[1], y.shape());
}

}  // namespace

bool fuse_entropy(Graph& graph) {
  if (!has_node<GatherElements>(graph)) return false;
  const UseCounts readers(graph);
  const Replacements arg_maxima = find_arg_maxima(graph);
  Replacements more;
  const bool has_changed = rewrite<Elementwise>(
      graph, [&](const Elementwise&, Value y) { return fused(y, readers, arg_maxima, more); });
  if (!more.empty()) replace_values(graph, more);
  return has_changed;
}

bool merge_entropy_passes(Graph& graph) {
  if (!graph.may_have<ProjectedEntropyGradient>()) return false;
  std::vector<Node*> forwards, backwards;
  for (const auto& node : graph.nodes()) {
    if (node->op.as<ProjectedEntropy>()) forwards.push_back(node.get());
    if (node->op.as<ProjectedEntropyGradient>()) backwards.push_back(node.get());
  }
  for (Node* backward : backwards) {
    for (Node* forward : forwards) {
      if (std::equal(forward->operands.begin(), forward->operands.end(),
                     backward->operands.begin()) &&
          !depends_on(backward->operands[4], [&](Value x) { return x == forward->result(); })) {
        Replacements losses;
        losses[forward->result()] = backward->result();
        replace_values(graph, losses);
      }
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
