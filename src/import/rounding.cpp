#include "import/rounding.hpp"

#include <algorithm>
#include <array>

#include "import/body.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/pool.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// How many of the first operands hold elements of the result. A selection's condition is no
/// integer.
size_t moved_operands(const Node& node) {
  const Op& op = node.op;
  if (is_view(op) || op.as<Pad>() || op.as<Gather>() || op.as<GatherElements>() || op.as<MaxPool>())
    return 1;
  const auto* each = op.as<Elementwise>();
  constexpr std::array choices = {Function::select, Function::max, Function::min, Function::relu};
  const bool chooses = each && std::ranges::count(choices, each->function) > 0;
  return chooses || op.as<Concat>() ? node.operands.size() : 0;
}

}  // namespace

Value Roundings::note(Value integers, Value unrounded) {
  if (body_.options.is_for_training) known_.emplace(integers, unrounded);
  return integers;
}

bool Roundings::any() const {
  return !known_.empty() || (body_.outer() && body_.outer()->roundings.any());
}

Value Roundings::unrounded(Value x) {
  if (!is_integer(x.dtype()) || !any()) return {};
  for (; nodes_followed_ <= x.node().position; ++nodes_followed_) {
    Node& node = *body_.graph.nodes()[nodes_followed_];
    if (node.types.size() != 1 || !is_integer(node.types[0].dtype)) continue;
    if (const Value source = follow(node)) known_.emplace(node.result(), source);
  }
  return known_.contains(x) ? known_.at(x) : Value();
}

Value Roundings::follow(Node& node) {
  if (const Value argument = body_.argument_for(node.result())) {
    const Value outside = body_.outer()->roundings.unrounded(argument);
    return outside ? body_.capture(outside) : outside;
  }
  if (node.op.as<Cast>() && known_.contains(node.operands[0])) return known_.at(node.operands[0]);
  Values operands = node.operands;
  const std::span<Value> moved = std::span(operands).first(moved_operands(node));
  if (std::ranges::none_of(moved, [&](Value x) { return known_.contains(x); })) return {};
  // The op must choose by the rounded values, as it does on the integers.
  for (Value& x : moved) x = is_integer(x.dtype()) ? cast(x, DType::f32) : x;
  return body_.graph.add(node.op, operands).result();
}

Value Roundings::cast(Value x, DType to) {
  const Value plain = to == DType::f32 && in_f32_.contains(x) ? in_f32_.at(x) : taut::cast(x, to);
  const Value source = is_float(to) ? unrounded(x) : Value();
  return source ? emit(StraightThrough{}, plain, taut::cast(source, to)) : plain;
}

}  // namespace taut
