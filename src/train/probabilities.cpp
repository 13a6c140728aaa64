#include "train/probabilities.hpp"

#include <algorithm>
#include <cmath>

#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

// A model's last few ops are all that matters, and a bound keeps the search's stack small.
constexpr int most_visits = 512;

/// The elements that one softmax spans. Unlike the number of an axis, this outlasts reshapes.
struct Line {
  int64_t size, stride;
  bool operator==(const Line&) const = default;
};

Line line_along(const Shape& shape, int axis) {
  return {shape[axis], element_count(part_of(shape, axis + 1))};
}

std::optional<int> axis_of(const std::optional<Line>& line, const Shape& shape) {
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (line == line_along(shape, axis)) return axis;
  }
  return std::nullopt;
}

/// A tensor that holds scale * p + offset for probabilities p, or else log(p).
struct Trace {
  Value logits;
  bool is_sigmoid = false;
  std::optional<Line> line;
  bool is_log = false;
  /// Whether something has made p differ from what `logits` give.
  bool is_altered = false;
  double scale = 1, offset = 0;

  /// The slack is for the small number that some models add before a logarithm.
  bool is_plain() const { return std::abs(scale - 1) < 1e-3 && std::abs(offset) < 1e-3; }
};
using Found = std::optional<Trace>;

std::optional<double> number_of(Value x) { return uniform_value(underlying(x)); }

/// The axis along which `total` is a reduction of this kind of `x`, spread over x's shape again.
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

/// If y is a softmax, a sigmoid or a log-softmax, as one op or spelled out.
Found as_source(Value y) {
  const auto along = [&](int axis) { return line_along(y.shape(), axis); };
  if (const Softmax* op = y.defined_by<Softmax>())
    return Trace{.logits = y.operand(0), .line = along(op->axis)};
  if (applies(y, Function::sigmoid)) return Trace{.logits = y.operand(0), .is_sigmoid = true};
  if (applies(y, Function::sub)) {
    if (const auto axis = reduced_axis(y.operand(1), Reduction::log_sum_exp, y.operand(0)))
      return Trace{.logits = y.operand(0), .line = along(*axis), .is_log = true};
  }
  if (!applies(y, Function::div)) return std::nullopt;
  const Value top = y.operand(0), bottom = y.operand(1);
  if (const auto axis = reduced_axis(bottom, Reduction::sum, top);
      axis && applies(top, Function::exp))
    return Trace{.logits = top.operand(0), .line = along(*axis)};
  if (!applies(bottom, Function::add) || number_of(top) != 1) return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (applies(bottom.operand(side), Function::exp) && number_of(bottom.operand(1 - side)) == 1)
      return Trace{.logits = -bottom.operand(side).operand(0), .is_sigmoid = true};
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

void move_line(Trace& trace, Value y) {
  if (y.defined_by<Reshape>()) return;
  std::optional<int> axis = axis_of(trace.line, y.operand(0).shape());
  if (axis) axis = axis_after(y, *axis);
  trace.line = axis ? std::optional(line_along(y.shape(), *axis)) : std::nullopt;
}

bool are_alike(const Trace& a, const Trace& b) {
  return a.is_sigmoid == b.is_sigmoid && a.is_log == b.is_log;
}

class Tracer {
 public:
  Found trace(Value y) {
    if (++visits_ > most_visits || !is_float(y.dtype())) return std::nullopt;
    if (Found source = as_source(y)) return source;
    if (y.defined_by<Call>()) return trace(inlined(y, *y.defined_by<Call>()->body, 0));
    if (y.defined_by<If>()) return through_branches(y);
    if (y.defined_by<Concat>()) return through_concat(y);
    if (y.defined_by<Elementwise>()) return through_formula(y);
    if (y.defined_by<Reduce>()) return through_sum(y);
    if (y.defined_by<StraightThrough>()) {
      // A probability that was rounded to 0 would have no gradient, but its logit has one.
      Found found = trace(y.operand(1));
      if (found) found->is_altered = false;
      return found;
    }
    const bool moves = is_view(y.node().op) || y.defined_by<Gather>();
    if (!moves && !y.defined_by<Cast>() && !y.defined_by<Marker>()) return std::nullopt;
    Found found = trace(y.operand(0));
    if (found && moves) move_line(*found, y);
    if (found && found->logits) found->logits = repeated_on(found->logits, y);
    return found;
  }

 private:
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

  /// The traces of all these values, or none unless they are of one kind and not scaled.
  std::vector<Trace> trace_all(const Values& values) {
    std::vector<Trace> all;
    for (const Value x : values) {
      const Found found = trace(x);
      if (!found || !found->is_plain() || (!all.empty() && !are_alike(all[0], *found))) return {};
      all.push_back(*found);
    }
    return all;
  }

  Found through_branches(Value y) {
    const If& op = *y.defined_by<If>();
    std::vector<Trace> both =
        trace_all({inlined(y, *op.then_body, 1), inlined(y, *op.else_body, 1)});
    if (both.empty()) return std::nullopt;
    if (both[0].line != both[1].line) both[0].line.reset();
    both[0].logits = {};
    return both[0];
  }

  Found through_concat(Value y) {
    const std::vector<Trace> parts = trace_all(y.node().operands);
    if (parts.empty()) return std::nullopt;
    Trace whole = parts[0];
    const std::optional<int> axis = axis_of(whole.line, y.operand(0).shape());
    Values logits;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (axis_of(parts[i].line, y.operand(i).shape()) != axis) whole.line.reset();
      if (parts[i].logits && !parts[i].is_altered)
        logits.push_back(cast(parts[i].logits, y.dtype()));
    }
    move_line(whole, y);
    whole.logits =
        logits.size() == parts.size() ? concat(logits, y.defined_by<Concat>()->axis) : Value();
    return whole;
  }

  Found through_sum(Value y) {
    const Reduce& op = *y.defined_by<Reduce>();
    Found found = op.kind == Reduction::sum ? trace(y.operand(0)) : std::nullopt;
    if (!found || found->is_log || y.size() == 0) return std::nullopt;
    const std::optional<int> axis = axis_of(found->line, y.operand(0).shape());
    if (axis && std::ranges::count(op.axes, *axis) > 0) return std::nullopt;
    move_line(*found, y);
    const int64_t terms = y.operand(0).size() / y.size();
    found->scale *= static_cast<double>(terms), found->offset *= static_cast<double>(terms);
    found->logits = {};
    return found;
  }

  Found through_formula(Value y) {
    using enum Function;
    const Function function = y.defined_by<Elementwise>()->function;
    if (function == log || function == exp) {
      Found found = trace(y.operand(0));
      if (!found || !found->is_plain() || found->is_log != (function == exp)) return std::nullopt;
      found->is_log = function == log;
      return found;
    }
    const bool clips = function == select || function == max || function == min;
    if (!clips && function != add && function != sub && function != mul && function != div)
      return std::nullopt;
    const Value left = y.operand(function == select), right = y.operand((function == select) + 1);
    const std::optional<double> first = number_of(left), second = number_of(right);
    if (!first && !second) return function == add ? sum_of(left, right) : std::nullopt;
    if (!second && (function == sub || function == div)) return std::nullopt;

    Found found = trace(second ? left : right);
    if (!found || found->is_log) return std::nullopt;
    const double number = second ? *second : *first;
    if (clips) {
      found->is_altered = true;
      if (found->is_plain() && !(0 <= number && number <= 1)) return std::nullopt;
    } else if (function == add || function == sub) {
      found->offset += function == add ? number : -number;
    } else {
      const double factor = function == mul ? number : 1 / number;
      found->scale *= factor, found->offset *= factor;
    }
    return found;
  }

  Found sum_of(Value left, Value right) {
    Found a = trace(left);
    const Found b = a && !a->is_log ? trace(right) : std::nullopt;
    if (!b || !are_alike(*a, *b) || a->scale < 0 || b->scale < 0) return std::nullopt;
    if (a->line != b->line) a->line.reset();
    a->scale += b->scale, a->offset += b->offset;
    a->logits = {};
    return a;
  }

  int visits_ = 0;
};

}  // namespace

std::optional<Probabilities> find_probabilities(Value x) {
  const Found found = Tracer().trace(x);
  if (!found || !found->is_plain()) return std::nullopt;
  return Probabilities{found->is_sigmoid, found->is_log, axis_of(found->line, x.shape()),
                       found->is_altered ? Value() : found->logits};
}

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

}  // namespace taut
