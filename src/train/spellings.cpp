#include "train/spellings.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "ir/evaluate.hpp"
#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {

Value underlying(Value x) {
  while (true) {
    if (is_view(x.node().op) || x.defined_by<Cast>() || x.defined_by<Marker>()) {
      x = x.operand(0);
    } else if (const Call* call = x.defined_by<Call>()) {
      x = inline_region(x.graph(), *call->body, x.node().operands)[x.index()];
    } else {
      return x;
    }
  }
}

namespace bounds {

Grid evaluated(Value x) {
  const Tensor tensor = cast(Evaluator(nullptr)(x), DType::f64);
  const auto values = tensor.values<double>();
  return {x.shape(), {values.begin(), values.end()}};
}

static bool is_constant(Value x, int& visits_left) {
  if (--visits_left < 0 || x.size() == 0 || x.size() > 1 << 20) return false;
  if (x.defined_by<Constant>()) return true;
  return (is_view(x.node().op) || x.defined_by<Cast>() || x.defined_by<Elementwise>()) &&
         std::ranges::all_of(x.node().operands,
                             [&](Value operand) { return is_constant(operand, visits_left); });
}

std::optional<Grid> constant_of(Value x) {
  if (const std::optional<double> number = uniform_value(underlying(x))) return Grid(*number);
  int visits_left = 64;
  x = skip_all<Broadcast>(x);
  return is_constant(x, visits_left) ? std::optional(evaluated(x)) : std::nullopt;
}

std::optional<double> number_of(Value x) {
  const std::optional<Grid> grid = constant_of(x);
  return grid && grid->values.size() == 1 ? std::optional(grid->values[0]) : std::nullopt;
}

bool is_same_along(Value x, int axis) {
  const Value source = skip_all<Broadcast>(x);
  const int own = axis - x.rank() + source.rank();
  return own < 0 || source.shape()[own] == 1;
}

bool are_same(Value a, Value b) {
  if (a == b) return true;
  if (a.shape() != b.shape()) return false;
  const auto source = [](Value x) {
    x = skip_all<Broadcast>(x);
    return std::pair(skip_all<Reshape, Cast, Marker>(x), x.shape());
  };
  return source(a) == source(b);
}

bool is_complement(Value a, Value b) {
  Values views;
  for (; b.defined_by<Broadcast>() || b.defined_by<Reshape>(); b = b.operand(0)) views.push_back(b);
  if (!applies(b, Function::sub) || number_of(b.operand(0)) != 1) return false;
  Value rest = b.operand(1);
  for (; !views.empty(); views.pop_back())
    rest = rest.graph().add(views.back().node().op, {rest}).result();
  return are_same(a, rest);
}

std::optional<Clip> as_clip(Value y, bool is_inner) {
  using enum Function;
  if (applies(y, relu)) return Clip{y.operand(0), 0, true};
  for (const size_t side : {0, 1}) {
    if (applies(y, max) || applies(y, min)) {
      if (const auto bound = number_of(y.operand(side)))
        return Clip{y.operand(1 - side), *bound, applies(y, max)};
    }
    if (!applies(y, select)) continue;
    const Value test = y.operand(0), x = y.operand(2);
    const std::optional<double> bound = number_of(y.operand(1));
    if (!bound || !(applies(test, less) || applies(test, less_equal))) return std::nullopt;
    const Value tested = test.operand(1 - side);
    if (number_of(test.operand(side)) != bound) continue;
    // A hard sigmoid tests the unclipped value against both of its bounds.
    const std::optional<Clip> inner = tested == x || is_inner ? std::nullopt : as_clip(x, true);
    if (tested == x || (inner && inner->x == tested)) return Clip{x, *bound, side == 1};
  }
  return std::nullopt;
}

bool is_hard_sigmoid(Value x, double high) {
  while (const std::optional<Clip> clip = as_clip(x)) x = clip->x;
  return applies(x, Function::add) && std::ranges::any_of(x.node().operands, [&](Value term) {
           const double middle = number_of(term).value_or(0);
           return 0 < middle && middle < high;
         });
}

Value unguarded(Value x) {
  const Value inner = underlying(x);
  if (inner.size() != skip_all<Broadcast>(x).size()) return x;
  if (const auto clip = as_clip(inner); clip && clip->is_floor && clip->bound <= slack)
    return broadcast_to(reshape(clip->x, skip_all<Broadcast>(x).shape()), x.shape());
  for (const size_t side : {0, 1}) {
    if (applies(inner, Function::add) &&
        std::abs(number_of(inner.operand(side)).value_or(1)) < slack)
      return broadcast_to(reshape(inner.operand(1 - side), skip_all<Broadcast>(x).shape()),
                          x.shape());
  }
  return x;
}

std::optional<int> reduced_axis(Value total, Reduction kind, Value x) {
  while (total.defined_by<Broadcast>() || total.defined_by<Reshape>()) {
    const Value source = total.operand(0);
    const Reduce* op = underlying(source).defined_by<Reduce>();
    if (op && total.defined_by<Broadcast>() && source.shape() != underlying(source).shape())
      return std::nullopt;
    total = source;
  }
  const Reduce* op = total.defined_by<Reduce>();
  if (!op || op->kind != kind || op->axes.size() != 1 || total.operand(0) != x) return std::nullopt;
  return static_cast<int>(op->axes[0]);
}

}  // namespace bounds
}  // namespace taut
