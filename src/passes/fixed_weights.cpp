// The passes for weights that never change.

#include <unordered_map>

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/checks.hpp"
#include "ops/conv.hpp"
#include "ops/regions.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

bool is_fixed(Value x) {
  return x.defined_by<Input>() && x.defined_by<Input>()->role == Role::fixed;
}

/// The values that can be computed before any run, in no more room than what they are made of.
class KnownValues {
 public:
  explicit KnownValues(const Graph& graph) {
    for (const auto& node : graph.nodes()) {
      const Op& op = node->op;
      if (op.as<Input>() ? !is_fixed(node->result())
                         : runs_subgraphs(op) || checks_its_operands(op) || node->types.size() != 1)
        continue;
      if (!std::ranges::all_of(node->operands, [&](Value x) { return contains(x); })) continue;
      Fact fact = {0, op.as<Input>() != nullptr, !node->operands.empty() && !is_view(op)};
      for (const Value x : node->operands) {
        fact.bytes += facts_.at(x).bytes;
        fact.reads_weights |= facts_.at(x).reads_weights;
      }
      const int64_t bytes = node->types[0].byte_size();
      if (fact.is_computed && bytes > fact.bytes) continue;
      fact.bytes = is_view(op) ? std::min(bytes, fact.bytes) : bytes;
      facts_.emplace(node->result(), fact);
    }
  }

  bool contains(Value x) const { return facts_.contains(x); }
  bool is_worth_keeping(Value x) const {
    return contains(x) && facts_.at(x).reads_weights && facts_.at(x).is_computed;
  }

 private:
  struct Fact {
    /// The bytes that the value takes in memory.
    int64_t bytes;
    bool reads_weights, is_computed;
  };
  std::unordered_map<Value, Fact> facts_;
};

/// Returns x * factor as one convolution, if x is a convolution, with or without a bias, and the
/// factor has one entry for each channel.
Value folded(Value x, Value factor, const KnownValues& known, const UseCounts& readers) {
  if (x.rank() < 3 || readers.of(x) != 1) return {};
  Shape by_channel(x.rank(), 1);
  by_channel[1] = x.shape()[1];
  const auto is_by_channel = [&](Value y) {
    return known.contains(y) &&
           broadcast_shapes(skip<Broadcast>(y).shape(), by_channel) == by_channel;
  };
  if (!is_by_channel(factor)) return {};
  const Value factors = skip<Broadcast>(factor);
  const auto scaled = [&](Value y) -> Value {
    const Conv* conv = y.defined_by<Conv>();
    if (!conv || readers.of(y) != 1 || !known.contains(y.operand(1))) return {};
    return convolve(*conv, y.operand(0),
                    y.operand(1) * move_axis(broadcast_to(factors, by_channel), 1, 0));
  };
  if (const Value y = scaled(x)) return y;
  return in_either_order(x, Function::add, [&](Value product, Value bias) {
    const Value y = is_by_channel(bias) ? scaled(product) : Value();
    return y ? y + skip<Broadcast>(bias) * factors : y;
  });
}

/// Returns whether some kernel reads only fixed weights and constants. This is much cheaper than
/// building KnownValues.
bool has_constant_work(const Graph& graph) {
  const std::vector<bool> varies = dependents_of(graph, std::not_fn(is_fixed));
  return std::ranges::any_of(graph.nodes(), [&](const auto& node) {
    return !varies[node->position] && !node->operands.empty() && !is_view(node->op);
  });
}

Input input_for(Value x) {
  Values weights;
  const auto collect = [&](Value y) {
    if (is_fixed(y)) weights.push_back(y);
    return false;
  };
  first_producer(x, collect, [](Value) { return true; });
  return {x.type(), Role::fixed, std::nullopt,
          std::make_shared<const Graph>(extract(x.graph(), weights, {x}))};
}

}  // namespace

bool fold_channel_factors(Graph& graph) {
  if (std::ranges::none_of(graph.inputs(), is_fixed) || !has_node<Conv>(graph)) return false;
  const KnownValues known(graph);
  const UseCounts readers(graph);
  return rewrite<Elementwise>(graph, [&](const Elementwise&, Value y) {
    if (y.dtype() != DType::f32) return Value();
    return in_either_order(
        y, Function::mul, [&](Value x, Value factor) { return folded(x, factor, known, readers); });
  });
}

bool prepare_weights(Graph& graph) {
  if (std::ranges::none_of(graph.inputs(), is_fixed) || !has_constant_work(graph)) return false;
  const KnownValues known(graph);
  Values read;
  for (const auto& node : graph.nodes()) {
    if (!known.contains(node->result()))
      read.insert(read.end(), node->operands.begin(), node->operands.end());
  }
  Replacements replacements;
  for (Value x : read) {
    x = under_views(x);
    if (known.is_worth_keeping(x) && !replacements.contains(x))
      replacements[x] = graph.add_input(x.name(), input_for(x));
  }
  replace_values(graph, replacements);
  return !replacements.empty();
}

}  // namespace taut
