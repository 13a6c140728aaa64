#include "passes/exact_values.hpp"

#include <algorithm>
#include <cmath>

#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/cumulative.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Integers of 8 bits are pixels or quantised numbers, which every precision holds.
bool is_index_type(DType dtype) { return is_integer(dtype) && size_of(dtype) > 1; }

bool reads_an_angle_or_makes_an_index(Node& node) {
  const Value y = node.result();
  return applies(y, Function::sin) || applies(y, Function::cos) ||
         (node.op.as<Cast>() && is_index_type(y.dtype()));
}

/// Whether a large operand makes a large result, with an error in proportion.
bool passes_errors_on(Node& node) {
  using enum Function;
  constexpr Function linear[] = {neg, abs, floor, ceil, round, relu, add,
                                 sub, mul, div,   rem,  max,   min,  select};
  const Op& op = node.op;
  if (const auto* each = op.as<Elementwise>())
    return std::ranges::count(linear, each->function) > 0;
  // An outer product only scales, whereas a layer's operands are features of no known meaning.
  if (op.as<MatMul>()) return node.operands[0].shape().back() == 1;
  return is_view(op) || op.as<Cast>() || op.as<Concat>() || op.as<Pad>() || op.as<Gather>() ||
         op.as<GatherElements>() || op.as<ScatterAdd>() || op.as<ScatterAddElements>() ||
         op.as<SetRow>() || op.as<Reduce>() || op.as<Cumulative>();
}

}  // namespace

ExactValues::Set ExactValues::in(const Graph& graph, const Wanted& outputs) {
  Set exact;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) exact.insert(graph.outputs[i].value);
  }
  for (size_t i = graph.nodes().size(); i-- > 0;) add_operands(*graph.nodes()[i], exact);
  return exact;
}

ExactValues::Wanted ExactValues::wanted_of_regions(Node& site, const Set& exact) {
  const Loop* loop = site.op.as<Loop>();
  Wanted wanted(loop ? 1 : 0, false);  // A loop's body first returns its condition.
  for (const Value result : site.results()) wanted.push_back(exact.contains(result));
  // What a trip needs of a carried value, the trip before must give.
  for (Wanted before; loop && wanted != before;) {
    before = wanted;
    const Wanted& inputs = inputs_of(loop->body, before);
    for (size_t i = 0; i < site.types.size(); ++i) {
      if (inputs[first_carried + i]) wanted[1 + i] = true;
    }
  }
  return wanted;
}

const ExactValues::Wanted& ExactValues::inputs_of(const Region& region, const Wanted& outputs) {
  const auto [entry, is_new] = known_inputs_.try_emplace({region, outputs});
  if (is_new) {
    const Set exact = in(*region, outputs);
    for (const Value input : region->inputs()) entry->second.push_back(exact.contains(input));
  }
  return entry->second;
}

void ExactValues::add_operands(Node& node, Set& exact) {
  if (node.operands.empty() || node.types.empty()) return;
  if (runs_subgraphs(node.op) || node.op.as<Map>()) {
    const Wanted wanted = wanted_of_regions(node, exact);
    for (const Region& region : node.op.regions()) {
      const Wanted& inputs = inputs_of(region, wanted);
      // A branch does not get its If's condition.
      const size_t first = node.operands.size() - inputs.size();
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i]) exact.insert(node.operands[first + i]);
      }
    }
  } else if (reads_an_angle_or_makes_an_index(node) ||
             (exact.contains(node.result()) && passes_errors_on(node))) {
    for (const Value x : node.operands) {
      if (is_float(x.dtype())) exact.insert(x);
    }
  }
}

bool holds_positions(Value x) {
  x = under_views(x);
  if (x.defined_by<Cast>()) return is_index_type(x.operand(0).dtype());
  const Constant* constant = x.defined_by<Constant>();
  if (!constant) return false;
  constexpr double most_in_bf16 = 256;
  const Elements elements(constant->value);
  double largest = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double number = elements.real(i);
    if (number != std::floor(number)) return false;
    largest = std::max(largest, std::abs(number));
  }
  return largest > most_in_bf16;
}

}  // namespace taut
