#include "passes/mask_reader.hpp"

#include <algorithm>
#include <cmath>

#include "base/strides.hpp"
#include "ir/evaluate.hpp"
#include "ir/lineage.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/cumulative.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

/// Masks take a few dozen nodes. This bounds the time and the depth of recursion for other graphs.
constexpr int most_steps = 256;

bool varies_by_key(Value x) { return x.rank() >= 1 && x.shape().back() > 1; }
bool varies_by_query(Value x) { return x.rank() >= 2 && x.shape().end()[-2] > 1; }

/// Reshapes what `thin` is broadcast to, and stretches only the axes that must be.
Value reshape_thin(Value thin, const Shape& from, const Shape& to) {
  Shape stretched = thin.shape(), result = to;
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    // These runs of axes hold the same elements.
    const size_t first_from = i, first_to = j;
    for (int64_t before = from[i++], after = to[j++]; before != after;)
      before < after ? before *= from[i++] : after *= to[j++];
    if (std::all_of(&stretched[first_from], stretched.data() + i,
                    [](int64_t n) { return n == 1; })) {
      std::fill(&result[first_to], result.data() + j, 1);
    } else {
      std::copy(&from[first_from], from.data() + i, &stretched[first_from]);
    }
  }
  return reshape(broadcast_to(thin, stretched), result);
}

/// What broadcasts to `view`, given what broadcasts to its operand and has that one's rank.
Value view_thin(Value thin, Value view) {
  if (const auto* own = view.defined_by<Transpose>()) return transpose(thin, own->perm);
  if (view.defined_by<Reshape>()) return reshape_thin(thin, view.operand(0).shape(), view.shape());
  if (view.defined_by<Broadcast>())
    return reshape(thin, joined(Shape(view.rank() - thin.rank(), 1), thin.shape()));
  Slice part = *view.defined_by<Slice>();
  for (int axis = 0; axis < thin.rank(); ++axis) {
    if (thin.shape()[axis] > 1) continue;
    part.box.starts[axis] = 0;
    part.shape[axis] = 1;
  }
  return slice(thin, part.box, part.shape);
}

/// Keras numbers the positions by sums along a table of ones. This sums along one line of it.
Value sums_before_broadcast(Value y) {
  const Cumulative* op = y.defined_by<Cumulative>();
  if (!op || !y.operand(0).defined_by<Broadcast>()) return y;
  const Value source = view_thin(y.operand(0).operand(0), y.operand(0));
  Shape line = source.shape();
  line[op->axis] = y.shape()[op->axis];
  return broadcast_to(emit(*op, broadcast_to(source, line)), y.shape());
}

/// With the size 1 along each axis that only repeats, and a scalar if all do.
Tensor without_repeats(Tensor tensor) {
  for (int axis = 0; axis < std::ssize(tensor.shape()); ++axis) {
    const AroundAxis view(tensor.shape(), axis);
    const int64_t bytes = view.inner * size_of(tensor.dtype());
    const auto slab = [&](int64_t i) { return bytes_of(tensor).substr(i * bytes, bytes); };
    bool repeats = view.size > 1;
    for (int64_t i = 0; repeats && i < view.outer * view.size; ++i)
      repeats = slab(i) == slab(i - i % view.size);
    if (!repeats) continue;
    Tensor once(tensor.dtype(), with_axis(without_axis(tensor.shape(), axis), axis, 1));
    for (int64_t i = 0; i < view.outer; ++i)
      slab(i * view.size).copy(static_cast<char*>(once.mutable_data()) + i * bytes, bytes);
    tensor = once;
  }
  return tensor.size() == 1 ? tensor.reshaped({}) : tensor;
}

struct Run {
  double first = 0, end = 0;
};

/// Where `value` lies among `count` elements from `start` on, unless that is in several places.
std::optional<Run> find_run(const Elements& all, int64_t start, int64_t count, double value) {
  int64_t first = 0, end = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (all.real(start + i) != value) continue;
    if (end > 0 && end < i) return std::nullopt;
    if (end == 0) first = i;
    end = i + 1;
  }
  return Run{static_cast<double>(first), static_cast<double>(end)};
}

/// The first element of a constant that counts up in whole numbers, `count` of them.
std::optional<double> start_of_range(Value x, int64_t count) {
  const Constant* own = x.defined_by<Constant>();
  if (!own || x.size() != count) return std::nullopt;
  const Elements all(own->value);
  const double start = all.real(0);
  for (int64_t i = 0; i < count; ++i) {
    if (all.real(i) != std::floor(start) + static_cast<double>(i)) return std::nullopt;
  }
  return std::abs(start) <= INT32_MAX ? std::optional(start) : std::nullopt;
}

/// The operand that decides the result, if one does.
Value deciding_operand(Function function, const Values& operands) {
  if (function == Function::select) {
    const std::optional<double> condition = uniform_value(operands[0]);
    if (condition) return operands[*condition != 0 ? 1 : 2];
    return operands[1] == operands[2] ? operands[1] : Value();
  }
  const std::optional<double> last = uniform_value(operands.back());
  if (function == Function::add && last == 0) return operands[0];
  if (function == Function::logical_and && last) return operands[*last != 0 ? 0 : 1];
  if (function == Function::logical_or && last) return operands[*last != 0 ? 1 : 0];
  return {};
}

}  // namespace

Value thin_view(Value x, Views views) {
  for (; is_view(x.node().op); x = x.operand(0)) views.push_back(x);
  for (auto view = views.rbegin(); view != views.rend(); ++view) x = view_thin(x, *view);
  return x;
}

MaskOperands MaskReader::describe(Value mask, bool has_term) {
  mask_ = mask;
  queries_ = mask.shape().end()[-2];
  keys_ = mask.shape().back();
  steps_left_ = most_steps;
  const MaybeForm form = mask.size() > 0 ? read(mask, {}) : std::nullopt;
  if (!form || form->is_by_diagonal || varies_by_query(form->inside)) return {.bias = mask};

  Form own = *form;
  // Kernels skip what is outside, so that must be the hidden side.
  if (own.span && !(own.span.first && own.span.end) &&
      uniform_value(own.inside).value_or(0) < uniform_value(own.outside).value_or(0))
    own = {own.outside, own.inside, {own.span.end, own.span.first}};

  const auto stretched = [](Value x, const Shape& matrix) {
    return broadcast_to(x, broadcast_shapes(x.shape(), matrix));
  };
  MaskOperands result;
  if (uniform_value(own.inside) != 0) result.bias = stretched(own.inside, {1, keys_});
  if (!own.span) return result;

  // A select joins the bounds, since `apply` makes that once for all layers.
  const Value is_first = folded(equal(iota(mask.graph(), 2), 0));
  const Value bounds =
      apply(Op(Elementwise{Function::select}), {is_first, first_of(own.span), end_of(own.span)});
  result.spans = stretched(apply(Op(Cast{DType::i64}), {bounds}), {queries_, 2});
  const double fill = uniform_value(own.outside).value_or(0);
  const bool is_never_seen =
      fill <= Attention::hiding_bias && !result.bias && !has_term && has_keys(own.span) == 1;
  if (fill != -INFINITY && !is_never_seen) result.fill = stretched(own.outside, {1, keys_});
  return result;
}

// Following the formula

MaskReader::MaybeForm MaskReader::read(Value x, Views views) {
  for (; is_view(x.node().op); x = x.operand(0)) views.push_back(x);
  std::vector<Op> ops;
  for (const Value view : views) ops.push_back(view.node().op);
  // Layers mostly share their mask.
  for (const Reading& known : readings_[x]) {
    if (known.views == ops) return known.form;
  }
  if (--steps_left_ < 0 || std::ssize(views) > most_steps) return std::nullopt;
  const MaybeForm form = read_new(x, views);
  readings_[x].push_back({ops, form});
  return form;
}

MaskReader::MaybeForm MaskReader::read_new(Value x, const Views& views) {
  const Value thin = thin_view(x, views);
  if (!varies_by_key(thin) || !varies_by_query(thin)) return of_thin(folded(thin));
  if (const Value sums = sums_before_broadcast(x); sums != x && sums.defined_by<Broadcast>())
    return read(sums, views);
  if (!x.defined_by<Elementwise>() && !x.defined_by<Cast>()) {
    const std::optional<Tensor> table = constant_value(thin);
    return table ? read_table(*table) : std::nullopt;
  }
  std::vector<Form> operands;
  for (const Value operand : x.node().operands) {
    const MaybeForm form = read(operand, views);
    if (!form) return std::nullopt;
    operands.push_back(*form);
  }
  return combine(x.node().op, operands);
}

/// A table of two values, one of which has a single run in each row.
MaskReader::MaybeForm MaskReader::read_table(const Tensor& table) {
  const Elements all(table);
  const double corner = all.real(0);
  double other = corner;
  for (int64_t i = 0; i < table.size(); ++i) {
    const double value = all.real(i);
    if (other == corner) other = value;
    if (value != corner && value != other) return std::nullopt;
    // Larger integers would not survive as f64.
    if (!is_float(table.dtype()) && std::abs(value) > INT32_MAX) return std::nullopt;
  }
  const Shape shape = joined(part_of(table.shape(), 0, mask_.rank() - 1), {1});
  for (const auto& [inside, outside] : {std::pair(corner, other), std::pair(other, corner)}) {
    std::vector<double> firsts, ends;
    for (int64_t start = 0; start < table.size(); start += keys_) {
      const std::optional<Run> run = find_run(all, start, keys_, inside);
      if (!run) break;
      firsts.push_back(run->first);
      ends.push_back(run->end);
    }
    if (std::ssize(ends) < element_count(shape)) continue;
    const auto bound = [&](const std::vector<double>& values) {
      return folded(constant(mask_.graph(), Tensor(shape, values)));
    };
    return make_form(number(table.dtype(), inside), number(table.dtype(), outside),
                     {bound(firsts), bound(ends)});
  }
  return std::nullopt;
}

/// A condition for each query is a span of all keys or of none.
MaskReader::MaybeForm MaskReader::of_thin(Value x) {
  if (x.dtype() != DType::boolean || !varies_by_query(x)) return Form{x};
  const Value end = apply(Op(Elementwise{Function::select}), {x, end_of({}), first_of({})});
  return make_form(number(x.dtype(), 1), number(x.dtype(), 0), {.end = end});
}

/// A condition for each diagonal is a span if it holds, or fails, in one band.
MaskReader::MaybeForm MaskReader::of_diagonals(Value x) {
  if (uniform_value(x)) return Form{x};
  if (x.dtype() != DType::boolean) return Form{.inside = x, .is_by_diagonal = true};
  const Constant* own = x.defined_by<Constant>();
  if (!own) return std::nullopt;
  for (const double inside : {1, 0}) {
    const std::optional<Run> band = find_run(Elements(own->value), 0, x.size(), inside);
    if (!band) continue;
    const Value corner =
        unsqueeze(iota(x.graph(), queries_, DType::f64), 1) - static_cast<double>(queries_ - 1);
    const auto bound = [&](double diagonal) {
      return folded(clamp(corner + diagonal, 0, end_of({})));
    };
    return make_form(number(x.dtype(), inside), number(x.dtype(), 1 - inside),
                     {bound(band->first), bound(band->end)});
  }
  return std::nullopt;
}

// Elementwise ops on forms

MaskReader::MaybeForm MaskReader::combine(const Op& op, const std::vector<Form>& operands) {
  Values values;
  for (const Form& form : operands) values.push_back(form.inside);
  if (std::ranges::any_of(operands, &Form::is_by_diagonal)) {
    const auto fits = [](const Form& form) {
      return form.is_by_diagonal || (!form.span && uniform_value(form.inside));
    };
    return std::ranges::all_of(operands, fits) ? of_diagonals(apply(op, values)) : std::nullopt;
  }
  const bool by_query = std::ranges::any_of(values, varies_by_query);
  if (std::ranges::any_of(operands, [](const Form& form) { return static_cast<bool>(form.span); }))
    return by_query ? std::nullopt : combine_spans(op, operands);
  if (!by_query || std::ranges::none_of(values, varies_by_key)) return of_thin(apply(op, values));
  if (values.size() != 2) return std::nullopt;
  return cross(op.as<Elementwise>()->function, values[0], values[1]);
}

/// Two spans cut a row into four regions. The result has a span if one of them is a span, and all
/// others that have any keys agree.
MaskReader::MaybeForm MaskReader::combine_spans(const Op& op, const std::vector<Form>& operands) {
  std::vector<Span> spans;
  for (const Form& form : operands) {
    if (form.span && std::ranges::count(spans, form.span) == 0) spans.push_back(form.span);
  }
  struct Part {
    Value value;
    std::optional<Span> span;
  };
  std::vector<Part> parts;
  for (unsigned outside_of = 0; outside_of < 1U << spans.size(); ++outside_of) {
    const auto is_outside = [&](Span span) {
      return span && (outside_of >> (std::ranges::find(spans, span) - spans.begin()) & 1U) != 0;
    };
    std::optional<Span> region = Span();
    for (const Span span : spans) {
      // What lies outside a span that has both bounds is no span.
      if (is_outside(span) && span.first && span.end) region.reset();
      if (region)
        region = intersection(*region, is_outside(span) ? Span{span.end, span.first} : span);
    }
    if (region && has_keys(*region) == 0) continue;
    Values values;
    for (const Form& form : operands)
      values.push_back(is_outside(form.span) ? form.outside : form.inside);
    parts.push_back({apply(op, values), region});
  }
  for (const Part& part : parts) {
    const Value rest = (&part == parts.data() ? parts.back() : parts.front()).value;
    const auto agrees = [&](const Part& other) { return &other == &part || other.value == rest; };
    if (!std::ranges::all_of(parts, agrees)) continue;
    if (part.value == rest) return Form{rest};
    if (part.span) return make_form(part.value, rest, *part.span);
  }
  return std::nullopt;
}

/// One operand varies by key, and the other by query.
MaskReader::MaybeForm MaskReader::cross(Function function, Value a, Value b) {
  const bool key_is_first = varies_by_key(a);
  const Value key = key_is_first ? a : b, query = key_is_first ? b : a;
  const std::optional<double> start = start_of_range(key, keys_);
  if (!start) return std::nullopt;

  if (function == Function::sub && start_of_range(query, queries_)) {
    // The first column from the bottom up, and then the first row, hold each diagonal once.
    const Value keys = reshape(key, {keys_}), queries = reshape(query, {queries_});
    const auto subtract = [&](Value k, Value q) { return key_is_first ? k - q : q - k; };
    const Value column =
        subtract(pick(keys, 0, 0), flip(slice_axis(queries, 0, 1, queries_ - 1), 0));
    return of_diagonals(folded(concat({column, subtract(keys, pick(queries, 0, 0))}, 0)));
  }

  const bool is_equal = function == Function::equal, is_strict = function == Function::less;
  if (!is_equal && !is_strict && function != Function::less_equal) return std::nullopt;
  // The first key that is at least the query's number, and the first that is above it.
  const Value exact = cast(query, DType::f64), all = end_of({});
  const Value reaching = -floor(-exact) - *start, passing = floor(exact) + (1 - *start);
  const Value first = is_strict ? passing : reaching, end = is_strict ? reaching : passing;
  // A comparison with NaN fails, so then the span is empty.
  Span span;
  if (is_equal || !key_is_first)
    span.first = folded(select(less(first, all), maximum(first, 0), all));
  if (is_equal || key_is_first) span.end = folded(select(less(0, end), minimum(end, all), 0));
  return make_form(number(DType::boolean, 1), number(DType::boolean, 0), span);
}

// Spans

MaskReader::Form MaskReader::make_form(Value inside, Value outside, Span span) {
  if (span.first == first_of({})) span.first = {};
  if (span.end == end_of({})) span.end = {};
  if (!span || inside == outside) return {inside};
  if (has_keys(span) == 0) return {outside};
  return {inside, outside, span};
}

MaskReader::Span MaskReader::intersection(Span a, Span b) {
  const auto tighter = [&](Function function, Value x, Value y) {
    return x && y ? apply(function, x, y) : x ? x : y;
  };
  return {tighter(Function::max, a.first, b.first), tighter(Function::min, a.end, b.end)};
}

/// 1 if each query is known to have some, and 0 if none has any.
std::optional<double> MaskReader::has_keys(Span span) {
  if (span.first == span.end && span) return 0;
  return uniform_value(apply(Function::less, first_of(span), end_of(span)));
}

Value MaskReader::first_of(Span span) { return span.first ? span.first : number(DType::f64, 0); }

Value MaskReader::end_of(Span span) {
  return span.end ? span.end : number(DType::f64, static_cast<double>(keys_));
}

// Thin values, of which equal ones are mostly the same Value

/// The operands are broadcast together.
Value MaskReader::apply(const Op& op, Values operands) {
  if (const auto* own = op.as<Elementwise>()) {
    const Function function = own->function;
    const bool commutes = function == Function::add || function == Function::logical_and ||
                          function == Function::logical_or;
    if (commutes && uniform_value(operands[0]) && !uniform_value(operands[1]))
      std::swap(operands[0], operands[1]);
    if (const Value result = deciding_operand(function, operands)) return result;
  }
  std::vector<Application>& known = applications_[operands[0]];
  for (const Application& each : known) {
    if (each.op == op && each.operands == operands) return each.result;
  }
  Shape shape;
  for (const Value x : operands) shape = broadcast_shapes(shape, x.shape());
  Values stretched;
  for (const Value x : operands) stretched.push_back(broadcast_to(x, shape));
  known.push_back({op, operands, folded(mask_.graph().add(op, stretched).result())});
  return known.back().result;
}

Value MaskReader::apply(Function function, Value a, Value b) {
  return apply(Op(Elementwise{function}), {a, b});
}

Value MaskReader::number(DType dtype, double value) {
  return folded(full(mask_.graph(), {dtype, {}}, value));
}

/// A Constant without repeats if no input decides x.
Value MaskReader::folded(Value x) {
  std::optional<Tensor> tensor = constant_value(x);
  if (!tensor) return x;
  tensor = without_repeats(*tensor);
  Value& known = constants_[Op(Constant{*tensor})];
  if (!known) known = constant(x.graph(), *tensor);
  return known;
}

/// Nothing if an input decides x, or if it takes a table that is neither stored nor so small that
/// it would be folded.
std::optional<Tensor> MaskReader::constant_value(Value x) const {
  const int64_t most = std::max(2 * (mask_.size() / queries_ + mask_.size() / keys_),
                                max_folded_bytes / size_of(DType::i64));
  const auto is_unknown = [&](Value y) {
    const Value source = under_views(y);
    return y.defined_by<Input>() || y.defined_by<Marker>() || runs_subgraphs(y.node().op) ||
           y.size() > std::max(most, source.defined_by<Constant>() ? source.size() : 0);
  };
  if (first_producer(x, is_unknown, [](Value) { return true; })) return std::nullopt;
  try {
    return Evaluator(nullptr)(x);
  } catch (const InputError&) {
    return std::nullopt;  // A check must fail only if its branch is taken.
  }
}

}  // namespace taut
