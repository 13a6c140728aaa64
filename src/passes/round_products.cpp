#include <algorithm>

#include "ir/rewrite.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "passes/exact_values.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

Value rounded(Value x, DType narrow) {
  // The cast is not moved through a slice, which may be a small part of its operand.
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

class Rounder {
 public:
  Rounder(DType narrow, std::function<bool(const Node&)> stays)
      : narrow_(narrow), stays_(std::move(stays)) {}

  void edit(Graph& graph, const ExactValues::Wanted& outputs) {
    const ExactValues::Set exact = exact_values_.in(graph, outputs);
    for (const auto& node : graph.nodes()) {
      if (!runs_subgraphs(node->op)) continue;
      const ExactValues::Wanted wanted = exact_values_.wanted_of_regions(*node, exact);
      node->op = node->op.with_regions([&](const Region& each) { return edited(each, wanted); });
    }
    rewrite_nodes(graph, [&](Node& node) -> Values {
      if (node.types[0].dtype != DType::f32) return {};
      if (!is_product(node.op))
        return narrow_ == DType::bf16 ? with_rounding_inside(node) : Values{};
      if (stays_(node) || exact.contains(node.result()) ||
          std::ranges::any_of(node.operands, holds_positions)) {
        return {};
      }
      Values operands;
      for (const Value x : node.operands) operands.push_back(rounded(x, narrow_));
      return emit_all(Mixed{region_of(node)}, operands);
    });
    remove_dead_code(graph);
  }

 private:
  /// Sites that shared a region still do, if they want the same outputs exact.
  Region edited(const Region& region, const ExactValues::Wanted& outputs) {
    Region& result = done_[{region, outputs}];
    if (!result) {
      Graph copy = editable_copy(*region);
      edit(copy, outputs);
      result = std::make_shared<const Graph>(std::move(copy));
    }
    return result;
  }

  DType narrow_;
  std::function<bool(const Node&)> stays_;
  ExactValues exact_values_;
  std::map<std::pair<Region, ExactValues::Wanted>, Region> done_;
};

}  // namespace

void round_products(Graph& graph, DType narrow, const std::function<bool(const Node&)>& stays) {
  Rounder(narrow, stays).edit(graph, {});
}

}  // namespace taut
