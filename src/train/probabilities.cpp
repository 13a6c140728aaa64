#include "train/probabilities.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <unordered_map>

#include "base/elements.hpp"
#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "ops/softmax.hpp"
#include "train/spellings.hpp"

namespace taut {
namespace {

using namespace bounds;

// A model's last few ops are all that matters, and bounds keep the search short and its stack
// small.
constexpr int most_visits = 4096, most_depth = 96;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// The elements that one softmax spans. Unlike the number of an axis, this outlasts reshapes.
struct SoftmaxLine {
  int64_t size, stride;
  bool operator==(const SoftmaxLine&) const = default;
};

SoftmaxLine line_along(const Shape& shape, int axis) {
  return {shape[axis], element_count(part_of(shape, axis + 1))};
}

std::optional<int> axis_of(const std::optional<SoftmaxLine>& line, const Shape& shape) {
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (line == line_along(shape, axis)) return axis;
  }
  return std::nullopt;
}

/// Where an axis of y's first operand lies in y, if it still is one.
std::optional<int> axis_after(Value y, int axis) {
  const int added = y.rank() - y.operand(0).rank();
  if (const Transpose* op = y.defined_by<Transpose>())
    return static_cast<int>(std::ranges::find(op->perm, axis) - op->perm.begin());
  if (const Gather* op = y.defined_by<Gather>()) {
    if (axis == op->axis && added != 0) return std::nullopt;
    return axis > op->axis ? axis + added : axis;
  }
  if (const Concat* op = y.defined_by<Concat>(); op && op->axis == axis) return std::nullopt;
  return axis + added;
}

/// What the graph proves of a tensor, or if `is_log` of its exponential. By default that is
/// nothing.
struct ValueBounds {
  Grid low = -infinity, high = infinity;
  /// Whether a softmax or a sigmoid went into it.
  bool is_squashed = false;
  bool is_sigmoid = false;
  bool is_log = false;
  /// Whether it joins probabilities in a way that may keep them so, though the bounds do not show
  /// it.
  bool is_doubtful = false;

  /// Along this line, the elements add up to `total`, or unless `is_whole` to no more than that.
  std::optional<SoftmaxLine> line;
  Grid total = 1;
  bool is_whole = true;

  /// If set, the tensor is scale * p + offset for the probabilities p of these logits.
  Value logits;
  double scale = 1, offset = 0;
  /// Whether it was clipped after that, and whether by so much that `total` no longer holds.
  bool is_clipped = false, is_cut = false;

  bool lies_in(double least, double most) const {
    return low.least() > least - slack && high.most() < most + slack;
  }
  bool is_bounded() const { return std::isfinite(low.least()) && std::isfinite(high.most()); }
  bool is_unknown() const { return !is_bounded() && !is_doubtful; }
  bool is_probability() const { return is_squashed && lies_in(0, 1); }
  bool has_total() const { return line && !is_cut; }
  bool adds_up_to_one() const { return has_total() && is_whole && total.is_near(1); }
  Value exact_logits() const {
    const bool is_plain = std::abs(scale - 1) < slack && std::abs(offset) < slack;
    return is_plain && !is_clipped ? logits : Value();
  }
  /// Keeps only the overall bounds, for an op that moves elements away from their grid places.
  void forget_places() {
    low = low.least(), high = high.most();
    is_whole &= total.is_near(total.most());
    total = total.most();
  }
};

ValueBounds between(Grid low, Grid high) {
  return {.low = std::move(low), .high = std::move(high)};
}

/// Returns new bounds for a tensor that is computed from a and b.
ValueBounds made_of(const ValueBounds& a, const ValueBounds& b, Grid low, Grid high) {
  ValueBounds made = between(std::move(low), std::move(high));
  made.is_squashed = a.is_squashed || b.is_squashed;
  made.is_sigmoid = (a.is_sigmoid || !a.is_squashed) && (b.is_sigmoid || !b.is_squashed);
  made.is_doubtful = (a.is_doubtful || b.is_doubtful) && !made.lies_in(0, 1);
  return made;
}

/// Returns the bounds of a tensor whose lines are each a's or b's, or lie between the two.
ValueBounds either(const ValueBounds& a, const ValueBounds& b) {
  if (a.is_log != b.is_log || a.is_unknown() || b.is_unknown()) return {};
  ValueBounds both = made_of(a, b, lesser(a.low, b.low), greater(a.high, b.high));
  both.is_log = a.is_log;
  if (a.has_total() && b.has_total() && a.line == b.line) {
    both.line = a.line, both.total = greater(a.total, b.total);
    both.is_whole = a.is_whole && b.is_whole && plus(a.total, times(b.total, -1)).is_near(0);
  }
  return both;
}

ValueBounds squashed(Value logits, std::optional<SoftmaxLine> line) {
  return {.low = 0,
          .high = 1,
          .is_squashed = true,
          .is_sigmoid = !line,
          .line = line,
          .logits = logits};
}

/// Returns the bounds if y is a softmax, a sigmoid or a log-softmax, as one op or spelled out.
std::optional<ValueBounds> as_source(Value y) {
  const auto along = [&](int axis) { return line_along(y.shape(), axis); };
  if (const Softmax* op = y.defined_by<Softmax>()) return squashed(y.operand(0), along(op->axis));
  if (applies(y, Function::sigmoid)) return squashed(y.operand(0), {});
  if (applies(y, Function::sub)) {
    if (const auto axis = reduced_axis(y.operand(1), Reduction::log_sum_exp, y.operand(0))) {
      ValueBounds logarithms = squashed(y.operand(0), along(*axis));
      logarithms.is_log = true;
      return logarithms;
    }
  }
  if (!applies(y, Function::div)) return std::nullopt;
  const Value top = y.operand(0), bottom = y.operand(1);
  if (const auto axis = reduced_axis(bottom, Reduction::sum, top);
      axis && applies(top, Function::exp))
    return squashed(top.operand(0), along(*axis));
  if (!applies(bottom, Function::add) || number_of(top) != 1) return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (applies(bottom.operand(side), Function::exp) && number_of(bottom.operand(1 - side)) == 1)
      return squashed(-bottom.operand(side).operand(0), {});
  }
  return std::nullopt;
}

/// Whether these indices into an axis of this size are known, and pick no entry twice.
bool are_distinct(Value indices, int64_t size) {
  const std::optional<Grid> picks =
      constant_of(indices.defined_by<CheckIndex>() ? indices.operand(0) : indices);
  if (!picks) return false;
  std::set<double> entries;
  for (const double pick : picks->values)
    entries.insert(pick < 0 ? pick + static_cast<double>(size) : pick);
  return std::ssize(entries) == indices.size();
}

/// Moves the softmax line to y, which is a view of its first operand or gathers from it.
void move_line(ValueBounds& trace, Value y) {
  if (y.defined_by<Reshape>()) return;
  const std::optional<int> from = axis_of(trace.line, y.operand(0).shape());
  const std::optional<int> to = from ? axis_after(y, *from) : std::nullopt;
  trace.line.reset();
  if (!from || !to) return;
  const int64_t before = y.operand(0).shape()[*from], after = y.shape()[*to];
  const Gather* op = y.defined_by<Gather>();
  if (op && op->axis == *from && !are_distinct(y.operand(1), before)) return;
  if (after <= before) trace.line = line_along(y.shape(), *to);
  trace.is_whole &= after == before;
}

ValueBounds product_of(const ValueBounds& a, const ValueBounds& b) {
  const Grid first = times(a.low, b.low), second = times(a.low, b.high);
  const Grid third = times(a.high, b.low), fourth = times(a.high, b.high);
  return made_of(a, b, lesser(lesser(first, second), lesser(third, fourth)),
                 greater(greater(first, second), greater(third, fourth)));
}

ValueBounds scaled(const ValueBounds& x, const Grid& factor, const Shape& shape) {
  ValueBounds y = product_of(x, between(factor, factor));
  // To stretch something beyond [0, 1] is to make logits of it.
  y.is_doubtful &= factor.most() < 1 + slack;
  const std::optional<int> axis = axis_of(x.line, shape);
  const bool is_even = factor.values.size() == 1 ||
                       (axis && !factor.varies_along(*axis, static_cast<int>(shape.size())));
  if (is_even && (x.is_whole || factor.least() >= 0))
    y.line = x.line, y.total = times(x.total, factor), y.is_whole = x.is_whole;
  y.is_clipped = x.is_clipped, y.is_cut = x.is_cut;
  if (factor.values.size() == 1)
    y.logits = x.logits, y.scale = x.scale * factor.most(), y.offset = x.offset * factor.most();
  return y;
}

ValueBounds shifted(ValueBounds x, double number) {
  x.low = plus(x.low, number), x.high = plus(x.high, number), x.offset += number;
  const bool is_guard = std::abs(number) < slack && x.total.is_near(1);
  if (x.line && !is_guard) x.total = plus(x.total, number * static_cast<double>(x.line->size));
  // 1 - sigmoid(z) is sigmoid(-z).
  if (x.logits && x.is_sigmoid && x.scale < 0)
    x.logits = -x.logits, x.offset += x.scale, x.scale = -x.scale;
  return x;
}

/// Whether x is an input or a stored tensor that may be a mask for p. One that p is computed from
/// is gated by p instead.
bool may_be_mask(Value x, Value p) {
  x = underlying(x);
  const Input* input = x.defined_by<Input>();
  if (!input) return false;
  if (input->role != Role::data) return x.size() > 1;
  return !is_float(x.dtype()) ||
         !dependents_of(x.graph(), [&](Value other) { return other == x; })[p.node().position];
}

class BoundsAnalysis {
 public:
  const ValueBounds& trace(Value y) {
    if (const auto known = traces_.find(y); known != traces_.end()) return known->second;
    if (++visits_ > most_visits || depth_ == most_depth || y.size() == 0) return unknown_;
    ++depth_;
    ValueBounds found = derive(y);
    --depth_;
    return traces_[y] = std::move(found);
  }

 private:
  ValueBounds derive(Value y) {
    if (y.dtype() == DType::boolean) return between(0, 1);
    if (const std::optional<Grid> grid = constant_of(y)) return between(*grid, *grid);
    if (std::optional<ValueBounds> source = as_source(y)) return *source;
    if (y.defined_by<Call>()) return trace(inlined(y, *y.defined_by<Call>()->body, 0));
    if (const If* op = y.defined_by<If>())
      return either(trace(inlined(y, *op->then_body, 1)), trace(inlined(y, *op->else_body, 1)));
    if (y.defined_by<Concat>()) return through_concat(y);
    if (y.defined_by<Elementwise>()) return through_formula(y);
    if (y.defined_by<Reduce>()) return through_reduction(y);
    if (y.defined_by<SumPool>()) return through_sum_pool(y);
    if (y.defined_by<MatMul>()) return through_matmul(y);
    if (y.defined_by<Pad>()) return either(bounds_of(y.operand(0)), between(0, 0));
    if (y.defined_by<MaxPool>() || y.defined_by<GatherElements>()) return bounds_of(y.operand(0));
    if (y.defined_by<StraightThrough>()) {
      // A probability that was rounded to 0 would have no gradient, but its logit has one.
      // The choice of 0 only keeps the gradient from what is out of the integers' range.
      const Value stand_in = y.operand(1);
      const bool chooses =
          applies(stand_in, Function::select) && number_of(stand_in.operand(2)) == 0;
      ValueBounds found = trace(chooses ? stand_in.operand(1) : stand_in);
      found.is_clipped = found.is_cut;
      return found;
    }
    return through_move(y);
  }

  static Value inlined(Value y, const Graph& body, size_t first_argument) {
    const Values& operands = y.node().operands;
    return inline_region(y.graph(), body,
                         part_of(operands, first_argument, operands.size()))[y.index()];
  }

  /// What the op that made y makes of the logits.
  static Value repeated_on(Value logits, Value y) {
    if (const Marker* marker = y.defined_by<Marker>(); marker && !marker->stops_gradient) return {};
    if (y.defined_by<Cast>() && size_of(y.dtype()) <= size_of(logits.dtype())) return logits;
    Values operands = y.node().operands;
    operands[0] = logits;
    return y.graph().add(y.node().op, operands).result();
  }

  /// Sums and products of logarithms are not followed.
  const ValueBounds& linear(Value x) {
    const ValueBounds& found = trace(x);
    return found.is_log ? unknown_ : found;
  }

  ValueBounds bounds_of(Value x) {
    const ValueBounds& found = linear(x);
    return made_of(found, found, found.low.least(), found.high.most());
  }

  ValueBounds through_move(Value y) {
    const bool moves = is_view(y.node().op) || y.defined_by<Gather>();
    if (!moves && !y.defined_by<Cast>() && !y.defined_by<Marker>()) return {};
    if (!is_float(y.dtype()) && is_float(y.operand(0).dtype())) return {};
    ValueBounds found = trace(y.operand(0));
    if (moves) found.forget_places(), move_line(found, y);
    if (found.logits) found.logits = repeated_on(found.logits, y);
    return found;
  }

  ValueBounds through_concat(Value y) {
    const Values parts = y.node().operands;
    const int axis = y.defined_by<Concat>()->axis;
    std::optional<ValueBounds> whole;
    Values logits;
    for (const Value x : parts) {
      if (x.size() == 0) continue;
      ValueBounds part = trace(x);
      if (part.is_unknown()) return {};
      part.forget_places();
      const std::optional<int> own = axis_of(part.line, x.shape());
      part.line = own && own != axis ? std::optional(line_along(y.shape(), *own)) : std::nullopt;
      if (part.exact_logits() && part.is_sigmoid == trace(parts[0]).is_sigmoid)
        logits.push_back(cast(part.logits, y.dtype()));
      whole = either(whole.value_or(part), part);
    }
    if (!whole || whole->is_unknown()) return {};
    if (logits.size() == parts.size()) whole->logits = concat(logits, axis);
    if (parts.size() == 2 && y.shape()[axis] == 2 &&
        (is_complement(parts[0], parts[1]) || is_complement(parts[1], parts[0])))
      whole->line = line_along(y.shape(), axis), whole->total = 1, whole->is_whole = true;
    return *whole;
  }

  ValueBounds through_reduction(Value y) {
    const Reduce& op = *y.defined_by<Reduce>();
    const Value x = y.operand(0);
    if (op.kind == Reduction::max || op.kind == Reduction::min) return bounds_of(x);
    const ValueBounds& terms = linear(x);
    if (terms.is_unknown()) return {};
    if (op.kind == Reduction::product && terms.lies_in(0, 1)) return made_of(terms, terms, 0, 1);
    if (op.kind != Reduction::sum) return {};

    const auto spans = [&](const ValueBounds& each) {
      const std::optional<int> axis = axis_of(each.line, x.shape());
      return axis && each.has_total() && each.low.least() >= 0 &&
             std::ranges::count(op.axes, *axis) > 0;
    };
    const auto mass_of = [&](const ValueBounds& each) {
      const int64_t lines = x.size() / y.size() / each.line->size;
      return each.total.most() * static_cast<double>(lines);
    };
    for (const size_t side : {0, 1}) {
      if (!applies(x, Function::mul) || !spans(linear(x.operand(side)))) continue;
      const ValueBounds& weights = linear(x.operand(side));
      const bool is_whole = weights.is_whole && weights.total.is_near(weights.total.most());
      return scaled(weighted_mean(y, side, is_whole), mass_of(weights), y.shape());
    }
    ValueBounds sum = made_of(terms, terms, summed(terms.low, op.axes, x.shape()),
                              summed(terms.high, op.axes, x.shape()));
    if (spans(terms)) sum.high = lesser(sum.high, mass_of(terms));
    keep_total(sum, terms, y, summed(terms.total, op.axes, x.shape()));
    return sum;
  }

  /// Gives `sum`, which is y's trace, the line of its terms if y leaves that axis alone.
  static void keep_total(ValueBounds& sum, const ValueBounds& terms, Value y, Grid total) {
    const std::optional<int> axis = axis_of(terms.line, y.operand(0).shape());
    if (!axis || !terms.has_total() || y.shape()[*axis] != y.operand(0).shape()[*axis]) return;
    sum.line = line_along(y.shape(), *axis), sum.total = std::move(total);
    sum.is_whole = terms.is_whole;
  }

  /// Returns the bounds of `sum`, a sum of products, as if the factors on this side added up to 1,
  /// or unless `is_whole` to at most 1.
  ValueBounds weighted_mean(Value sum, size_t side, bool is_whole) {
    const Value weights = sum.operand(0).operand(side);
    ValueBounds values = linear(sum.operand(0).operand(1 - side));
    if (values.is_unknown()) return {};
    values.forget_places();
    ValueBounds mean =
        made_of(values, linear(weights), is_whole ? values.low : lesser(values.low, 0),
                is_whole ? values.high : greater(values.high, 0));
    const std::optional<int> axis = axis_of(values.line, weights.shape());
    if (is_whole && axis && is_same_along(weights, *axis))
      keep_total(mean, values, sum, values.total);
    return mean;
  }

  ValueBounds through_sum_pool(Value y) {
    const Value x = y.operand(0);
    ValueBounds terms = linear(x);
    if (terms.is_unknown()) return {};
    terms.forget_places();
    const Value ones = full(y.graph(), {DType::f32, joined({1, 1}, spatial_axes(x.shape()))}, 1);
    const Grid counts = evaluated(sum_pool(ones, y.defined_by<SumPool>()->window));
    ValueBounds sum = made_of(terms, terms, times(terms.low, counts), times(terms.high, counts));
    if (axis_of(terms.line, x.shape()) < 2) keep_total(sum, terms, y, times(terms.total, counts));
    return sum;
  }

  ValueBounds through_matmul(Value y) {
    const Value a = y.operand(0), b = y.operand(1);
    if (linear(b).is_unknown() || linear(a).is_unknown()) return {};
    if (!linear(a).is_squashed && !linear(b).is_squashed) return {};
    const int inner = y.rank() - 1;
    return trace(
        reshape(sum(unsqueeze(a, inner + 1) * unsqueeze(b, inner - 1), {inner}), y.shape()));
  }

  ValueBounds through_formula(Value y) {
    using enum Function;
    if (const std::optional<Clip> clip = as_clip(y)) return through_clip(y, *clip);
    const Function function = y.defined_by<Elementwise>()->function;
    const Value first = y.operand(0);
    switch (function) {
      case log:
      case exp: {
        ValueBounds found = trace(first);
        if (!found.is_probability() || found.is_log != (function == exp)) return {};
        found.is_log = function == log;
        return found;
      }
      case abs: return linear(first).low.least() >= 0 ? linear(first) : ValueBounds();
      case sqrt:
      case pow: {
        const bool is_positive = function == sqrt || number_of(y.operand(1)) > 0;
        if (!is_positive || !linear(first).lies_in(0, 1)) return {};
        return made_of(linear(first), linear(first), 0, 1);
      }
      case max:
      case min: return either(bounds_of(first), bounds_of(y.operand(1)));
      case select: return through_choice(y);
      case neg: return scaled(linear(first), -1, y.shape());
      case add:
      case sub: return through_sum(y, function == add ? 1 : -1);
      case mul: return through_product(y);
      case div: return through_quotient(y);
      default: return {};
    }
  }

  ValueBounds through_clip(Value y, const Clip& clip) {
    ValueBounds found = linear(clip.x);
    const double low = found.low.least(), high = found.high.most();
    found.is_clipped = true;
    found.is_cut |= (clip.is_floor ? clip.bound - low : high - clip.bound) > slack;
    const auto limit = clip.is_floor ? greater : lesser;
    found.low = limit(found.low, clip.bound), found.high = limit(found.high, clip.bound);
    if (!found.is_squashed && found.is_bounded() && found.low.is_near(0) &&
        is_hard_sigmoid(y, found.high.most()))
      found.is_squashed = found.is_sigmoid = true;
    return found;
  }

  ValueBounds through_choice(Value y) {
    const ValueBounds& then = linear(y.operand(1));
    if (then.is_unknown()) return {};
    ValueBounds found = either(then, linear(y.operand(2)));
    const std::optional<int> axis = axis_of(found.line, y.shape());
    if (!axis || !is_same_along(y.operand(0), *axis)) found.line.reset();
    return found;
  }

  ValueBounds through_sum(Value y, double sign) {
    const Value left = y.operand(0), right = y.operand(1);
    const ValueBounds& a = linear(left);
    if (a.is_unknown()) return {};
    if (const auto number = number_of(right)) return shifted(a, sign * *number);
    const ValueBounds b = scaled(linear(right), sign, y.shape());
    if (b.is_unknown()) return {};
    if (const auto number = number_of(left)) return shifted(b, *number);
    if (sign > 0) {
      if (std::optional<ValueBounds> blend = as_blend(left, right)) return *blend;
      if (std::optional<ValueBounds> blend = as_blend(right, left)) return *blend;
    }
    ValueBounds sum = made_of(a, b, plus(a.low, b.low), plus(a.high, b.high));
    sum.is_doubtful |=
        sign > 0 && a.is_squashed && b.is_squashed && a.lies_in(-1, 1) && b.lies_in(-1, 1);
    if (a.has_total() && b.has_total() && a.line == b.line)
      sum.line = a.line, sum.total = plus(a.total, b.total),
      sum.is_whole = a.is_whole && b.is_whole;
    return sum;
  }

  /// Matches left + right as g a + (1 - g) b, or g (a - b) + b, for a gate g from 0 to 1.
  std::optional<ValueBounds> as_blend(Value left, Value right) {
    if (!applies(left, Function::mul)) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const Value gate = left.operand(side);
      Value a = left.operand(1 - side), b;
      if (applies(a, Function::sub) && are_same(a.operand(1), right)) b = right, a = a.operand(0);
      for (const size_t other : {0, 1}) {
        if (!b && applies(right, Function::mul) && is_complement(gate, right.operand(other)))
          b = right.operand(1 - other);
      }
      if (!b || !linear(gate).lies_in(0, 1)) continue;
      ValueBounds blend = either(linear(a), linear(b));
      const std::optional<int> axis = axis_of(blend.line, gate.shape());
      if (!axis || !is_same_along(gate, *axis)) blend.line.reset();
      return blend;
    }
    return std::nullopt;
  }

  ValueBounds through_product(Value y) {
    for (const size_t side : {0, 1}) {
      const Value x = y.operand(side), factor = y.operand(1 - side);
      if (const auto grid = constant_of(factor)) return scaled(linear(x), *grid, y.shape());
      if (underlying(factor).defined_by<Input>() && linear(factor).is_unknown()) {
        if (!linear(x).is_probability() || !may_be_mask(factor, x)) continue;
        return {.is_squashed = true, .is_doubtful = true};
      }
    }
    const ValueBounds& a = linear(y.operand(0));
    if (a.is_unknown() || linear(y.operand(1)).is_unknown()) return {};
    const ValueBounds& b = linear(y.operand(1));
    ValueBounds product = product_of(a, b);
    const ValueBounds& spread = a.has_total() ? a : b;
    if (spread.has_total() && a.lies_in(0, 1) && b.lies_in(0, 1))
      product.line = spread.line, product.total = spread.total, product.is_whole = false;
    return product;
  }

  ValueBounds through_quotient(Value y) {
    const Value top = y.operand(0);
    const ValueBounds& a = linear(top);
    if (a.is_unknown()) return {};
    if (const std::optional<Grid> divisor = constant_of(y.operand(1)))
      return scaled(a, zip(1, *divisor, [](double u, double v) { return u / v; }), y.shape());
    const Value bottom = unguarded(y.operand(1));
    // An L1 norm adds up absolute values.
    const Value sum = underlying(bottom);
    const bool is_norm = sum.defined_by<Reduce>() && applies(sum.operand(0), Function::abs) &&
                         sum.operand(0).operand(0) == top;
    const auto axis = reduced_axis(bottom, Reduction::sum, is_norm ? sum.operand(0) : top);
    if (axis && a.low.least() >= 0) {
      ValueBounds shares = made_of(a, a, 0, 1);
      shares.line = line_along(y.shape(), *axis);
      return shares;
    }
    if (std::optional<ValueBounds> mean = as_weighted_mean(top, bottom)) return *mean;
    if (!a.is_squashed || (!a.is_doubtful && linear(bottom).is_unknown())) return {};
    return {.is_squashed = true, .is_doubtful = true};
  }

  /// Matches top / bottom as sum(w x) / sum(w), for weights w that are not negative.
  std::optional<ValueBounds> as_weighted_mean(Value top, Value bottom) {
    const auto sum_behind = [](Value x) {
      x = skip_all<Reshape, Cast>(x);
      const Reduce* op = x.defined_by<Reduce>();
      return op && op->kind == Reduction::sum ? x : Value();
    };
    const Value sum = sum_behind(top), count = sum_behind(skip_all<Broadcast>(bottom));
    if (!sum || !count || !applies(sum.operand(0), Function::mul)) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const Value weights = sum.operand(0).operand(side);
      if (underlying(weights) != underlying(count.operand(0)) || linear(weights).low.least() < 0 ||
          weights.size() / sum.size() != count.operand(0).size() / count.size())
        continue;
      return weighted_mean(sum, side, true);
    }
    return std::nullopt;
  }

  const ValueBounds unknown_;
  std::unordered_map<Value, ValueBounds> traces_;
  int visits_ = 0, depth_ = 0;
};

}  // namespace

std::optional<Probabilities> find_probabilities(Value x) {
  const ValueBounds found = BoundsAnalysis().trace(x);
  if (!found.is_probability() && !found.is_doubtful) return std::nullopt;
  return Probabilities{.are_proven = found.is_probability(),
                       .are_independent = found.is_sigmoid,
                       .are_logarithms = found.is_log,
                       .add_up_to_one = found.adds_up_to_one(),
                       .axis = axis_of(found.line, x.shape()),
                       .logits = found.exact_logits()};
}

}  // namespace taut
