#include <algorithm>
#include <unordered_map>

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/attention.hpp"
#include "ops/checks.hpp"
#include "ops/markers.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

/// That of an Attention which hides what the mask does, or -1 if the mask does anything else.
int64_t horizon_of(const Tensor& mask) {
  const int64_t queries = mask.shape().end()[-2], keys = mask.shape().back();
  const std::span<const float> all = mask.values<float>();
  const auto is_zero = [](float bias) { return bias == 0; };
  const auto hides = [](float bias) { return bias <= Attention::hiding_bias; };
  const int64_t horizon = std::ranges::find_if_not(all.first(keys), is_zero) - all.begin() - 1;
  for (int64_t row = 0; horizon >= 0 && row * keys < std::ssize(all); ++row) {
    const std::span<const float> biases = all.subspan(row * keys, keys);
    const int64_t seen = std::min(row % queries + horizon + 1, keys);
    if (!std::ranges::all_of(biases.first(seen), is_zero) ||
        !std::ranges::all_of(biases.subspan(seen), hides))
      return -1;
  }
  return horizon;
}

}  // namespace

bool find_causal_masks(Graph& graph, const std::function<Tensor(Graph)>& compute) {
  // A check must fail only if its branch is taken.
  const auto is_unknown = [](Value x) {
    return x.defined_by<Input>() || x.defined_by<Marker>() || checks_its_operands(x.node().op);
  };

  std::unordered_map<Value, int64_t> horizons;
  return rewrite<Attention>(graph, [&](Attention op, Value y) -> Value {
    if (!op.has_bias || y.operand(3).size() == 0) return {};
    const Value bias = y.operand(3);
    // Heads and samples may each have the same one.
    Value mask = bias;
    while (mask.defined_by<Broadcast>() || mask.defined_by<Reshape>()) {
      const Shape& shape = mask.operand(0).shape();
      if (shape.size() < 2 || !std::equal(shape.end() - 2, shape.end(), bias.shape().end() - 2))
        break;
      mask = mask.operand(0);
    }
    const auto [known, is_new] = horizons.emplace(mask, -1);
    if (is_new && !first_producer(mask, is_unknown, [](Value) { return true; }))
      known->second = horizon_of(compute(extract(graph, {}, {mask})));
    if (known->second < 0) return {};

    op.has_bias = false, op.horizon = known->second;
    Values operands = y.node().operands;
    operands.erase(operands.begin() + 3);
    return emit_all(op, operands)[0];
  });
}

}  // namespace taut
