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

}  // namespace

bool round_products(Graph& graph, DType narrow) {
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    if (!is_product(node.op) || node.types[0].dtype != DType::f32) return {};
    Graph body;
    Values operands;
    for (const Value x : node.operands) {
      body.add_input("", x.type());
      operands.push_back(rounded(x, narrow));
    }
    const Values results = body.add(node.op, body.inputs()).results();
    return emit_all(Mixed{finish_region(std::move(body), results)}, operands);
  });
}

}  // namespace taut
