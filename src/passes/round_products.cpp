#include <algorithm>

#include "ir/rewrite.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

Value rounded(Value x, DType narrow) {
  // Not through a slice, which may be a small part of its operand.
  if (!is_view(x.node().op) || x.defined_by<Slice>()) return cast(x, narrow);
  return x.graph().add(x.node().op, {rounded(x.operand(0), narrow)}).result();
}

Values with_rounding_inside(const Node& node) {
  const auto rounds = [](const Field& field) { return field.name == "rounds"; };
  if (std::ranges::none_of(node.op.fields(), rounds)) return {};
  const Op op = node.op.edited([&](const Fields& fields) {
    *std::get<bool*>(std::ranges::find_if(fields, rounds)->value) = true;
  });
  return node.graph->add(op, node.operands).results();
}

}  // namespace

bool round_products(Graph& graph, DType narrow, const std::function<bool(const Node&)>& stays) {
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    if (node.types[0].dtype != DType::f32) return {};
    if (!is_product(node.op)) return narrow == DType::bf16 ? with_rounding_inside(node) : Values{};
    if (stays(node)) return {};
    Values operands;
    for (const Value x : node.operands) operands.push_back(rounded(x, narrow));
    return emit_all(Mixed{region_of(node)}, operands);
  });
}

}  // namespace taut
