#include <algorithm>

#include "ir/rewrite.hpp"
#include "ops/control_flow.hpp"
#include "ops/custom.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/narrow_map.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

bool only_moves_bits(const Op& op) {
  return is_view(op) || runs_subgraphs(op) || op.as<BitCast>() || op.as<Concat>() || op.as<Pad>() ||
         op.as<Gather>() || op.as<GatherElements>() || op.as<SetRow>();
}

Values widened(Node& node) {
  const auto is_narrow = [](Value x) { return is_half(x.dtype()); };
  // A user's kernel was promised the types that the model has.
  if (node.op.as<CustomCall>()) return {};
  if (std::ranges::none_of(node.operands, is_narrow) || node.op.as<Cast>() || node.op.as<Mixed>() ||
      node.op.as<NarrowMap>() || only_moves_bits(node.op))
    return {};
  Values operands = node.operands;
  for (Value& x : operands) x = widen(x);
  Values results = node.graph->add(node.op, operands).results();
  for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], node.types[i].dtype);
  return results;
}

}  // namespace

bool widen_halves(Graph& graph) { return rewrite_nodes(graph, widened); }

}  // namespace taut
