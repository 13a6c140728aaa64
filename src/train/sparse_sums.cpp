#include "train/sparse_sums.hpp"

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/projected_entropy.hpp"
#include "train/accumulation.hpp"

namespace taut {
namespace {

bool is_sum(Value x) { return applies(x, Function::add); }
bool is_projection(Value x) { return x.defined_by<ProjectedEntropyGradient>() && x.index() == 3; }

bool has_part(Value gradient, const std::function<bool(Value)>& test) {
  return static_cast<bool>(
      first_producer(gradient, test, [](Value x) { return is_sum(x) || is_rearranged(x); }));
}

}  // namespace

bool SparseSums::suits(Value gradient) {
  return has_part(gradient, [](Value x) { return x.defined_by<ScatterAdd>() || is_projection(x); });
}

Value SparseSums::add(Value total, Value x, Value factor, bool is_early) {
  const auto scaled = [&](Value y) { return times(y, factor); };
  Graph& graph = x.graph();
  Node& node = x.node();
  if (uniform_value(x) == 0) return total;
  if (!suits(x)) return total + scaled(x);
  if (is_rearranged(x)) {
    const Value viewed = graph.add(*node.op.inverse(x.operand(0).type()), {total}).result();
    return graph.add(node.op, {add(viewed, x.operand(0), factor, is_early)}).result();
  }
  if (is_sum(x)) {
    // The rows come last, since they are known last.
    const bool swaps = has_part(x.operand(1), is_projection) || !suits(x.operand(1));
    return add(add(total, x.operand(swaps), factor, is_early), x.operand(!swaps), factor, false);
  }
  if (const auto* scatter = x.defined_by<ScatterAdd>())
    return emit(*scatter, add(total, x.operand(0), factor, is_early), x.operand(1),
                scaled(x.operand(2)));
  if (!is_early || replacements_.contains(node.result())) return total + scaled(x);

  const OriginScope scope(graph, node.origin);
  const Values results = graph.add(node.op, joined({node.operands, {total, factor}})).results();
  for (size_t i = 0; i < 3; ++i) replacements_[node.result(i)] = results[i];
  return results[3];
}

void SparseSums::finish(Graph& graph) const { replace_values(graph, replacements_); }

}  // namespace taut
