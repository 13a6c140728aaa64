#include "ops/attention.hpp"

#include <cmath>

#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {
namespace {

/// Operand `index`, which is k or v, with a head for each of q's.
Value for_each_head(const Values& in, size_t index) {
  const Value x = in[index];
  const int64_t copies = group_size(in[0].shape(), x.shape());
  if (copies == 1) return x;
  const int axis = x.rank() - 2;
  return reshape(broadcast_to(unsqueeze(x, axis), with_axis(x.shape(), axis, copies)),
                 joined(part_of(in[0].shape(), 0, axis), part_of(x.shape(), axis)));
}

/// The gradient of x, given that of for_each_head.
Value summed_over_groups(Value gradient, Value x) {
  const int64_t copies = group_size(gradient.shape(), x.shape());
  if (copies == 1) return gradient;
  const int axis = x.rank() - 2;
  return reshape(sum(reshape(gradient, with_axis(x.shape(), axis, copies)), {axis}), x.shape());
}

Value is_inside(const Attention& op, const Values& in) {
  const Value spans = in[op.spans_operand()], key = iota(spans.graph(), in[1].shape().end()[-2]);
  const int last = spans.rank() - 1;
  return logical_and(less_equal(slice_axis(spans, last, 0, 1), key),
                     less(key, slice_axis(spans, last, 1, 1)));
}

Value mask_of(const Attention& op, const Values& in) {
  const Value bias =
      op.has_bias ? in[Attention::bias_operand] : full(in[0].graph(), {in[0].dtype(), {}}, 0);
  if (!op.has_spans) return bias;
  return select(is_inside(op, in), bias, op.has_fill ? Term(in[op.fill_operand()]) : -INFINITY);
}

/// The scores or their gradients, with zeros where the mask replaces them.
Value unless_replaced(const Attention& op, const Values& in, Value x) {
  if (op.replaces == Attention::none) return x;
  if (op.replaces == Attention::outside) return select(is_inside(op, in), x, 0);
  return select(less_equal(mask_of(op, in), Attention::hiding_bias), 0, x);
}

/// The term or the scores' gradients, with zeros where the mask hides the term.
Value unless_hidden(const Attention& op, const Values& in, Value x) {
  return op.hides_term ? select(less_equal(mask_of(op, in), Attention::hiding_bias), 0, x) : x;
}

Value weights_of(const Attention& op, const Values& in) {
  Value scores = matmul(in[0], transpose_matrices(for_each_head(in, 1))) * op.scale;
  if (op.has_bias || op.has_spans || op.has_term) {
    Value mask = mask_of(op, in);
    if (op.has_term)
      mask =
          select(equal(mask, -INFINITY), mask, mask + unless_hidden(op, in, in[op.term_operand()]));
    scores = select(equal(mask, -INFINITY), -INFINITY, unless_replaced(op, in, scores) + mask);
  }
  return emit(Softmax{scores.rank() - 1, static_cast<Softmax::Guard>(op.guard)}, scores);
}

Value dropped(const Attention& op, const Values& in, Value x) {
  if (!op.has_dropout) return x;
  const size_t key = op.key_operand();
  return select(emit(Draw{x.shape()}, in[key], in[key + 1]), x * in[key + 2], 0);
}

Value spelled_out(const Attention& op, const Values& in) {
  return matmul(dropped(op, in, weights_of(op, in)), for_each_head(in, 2));
}

Values spelled_out_gradients(const AttentionGradient& gradient, const Values& in, Value weights,
                             Value dy) {
  const Attention& op = gradient.forward;
  const Value dweights = dropped(op, in, matmul(dy, transpose_matrices(for_each_head(in, 2))));
  const Value dsums = emit(SoftmaxGradient{dy.rank() - 1}, weights, dweights),
              dscores = unless_replaced(op, in, dsums * op.scale);
  const Value dk = matmul(transpose_matrices(dscores), in[0]),
              dv = matmul(transpose_matrices(dropped(op, in, weights)), dy);
  Values results = {matmul(dscores, for_each_head(in, 1)), summed_over_groups(dk, in[1]),
                    summed_over_groups(dv, in[2])};
  if (gradient.learns_term)
    results.push_back(sum_to(unless_hidden(op, in, dsums), in[op.term_operand()].shape()));
  return results;
}

/// Returns nothing if the mask or the gain needs a gradient, which only the formula gives.
template <class Gradient>
Gradients tiled_gradients(Gradient gradient, const Attention& dense, const Backward& op) {
  const size_t term = dense.term_operand();
  for (size_t i = Attention::bias_operand; i < term; ++i) {
    if (op.needs(i)) return {};
  }
  gradient.learns_term = dense.has_term && op.needs(term);
  const Values results = emit_all(gradient, joined({op.inputs(), {op.output_gradient()}}));
  return joined(
      {part_of(results, 0, 3), Values(term - 3, Value()), part_of(results, 3, results.size())});
}

template <class Gradient>
Fields gradient_fields(Gradient& op) {
  Fields all = op.forward.fields();
  all.push_back({"learns_term", &op.learns_term});
  return all;
}

template <class Gradient>
Types gradient_types(const Gradient& op, const Attention& dense, const Types& operands) {
  require(!operands.empty(), "the output's gradient is missing");
  require_type(operands.back(), op.forward.infer({operands.begin(), operands.end() - 1}),
               "the output's gradient");
  require(dense.has_term || !op.learns_term, "there is no term to learn");
  Types results = {operands[0], operands[1], operands[2]};
  if (op.learns_term) results.push_back(operands[dense.term_operand()]);
  return results;
}

/// The dense shape of packed queries or keys, of which each sample has `length`.
Shape dense_shape(const PackedAttention& op, const Shape& packed, int64_t length) {
  Shape heads = part_of(op.scores, 0, static_cast<int>(op.scores.size()) - 2);
  const int64_t all = element_count(heads), own = op.samples * packed[1];
  if (!heads.empty() && own > 0 && own < all) heads.back() /= all / own;
  require(element_count(heads) == own, "{} samples of {} heads do not fit the scores", op.samples,
          packed[1]);
  return joined(heads, {length, packed[2]});
}

/// Moves the queries or the keys of a PackedAttention between their packed and dense forms.
class PackedRows {
 public:
  PackedRows(const PackedAttention& op, Value rows, int64_t length)
      : op_(op), rows_(rows), length_(length) {}

  Value without_fillers(Value packed) const {
    const Value before = fit_axis(rows_ + 1, 0, rows_.size(), 1);
    return select(reshape(less_equal(before, rows_), {rows_.size(), 1, 1}), packed, 0);
  }

  Value unpack(Value packed) const {
    const int64_t heads = packed.shape()[1], width = packed.shape()[2];
    const Value zeros =
        full(packed.graph(), {packed.dtype(), {op_.samples * length_, heads, width}}, 0);
    const Value all = scatter_add(zeros, rows_, without_fillers(packed), 0);
    return reshape(move_axis(reshape(all, {op_.samples, length_, heads, width}), 2, 1),
                   dense_shape(op_, packed.shape(), length_));
  }

  Value pack(Value dense) const {
    const int64_t heads = element_count(part_of(dense.shape(), 0, dense.rank() - 2)) / op_.samples,
                  width = dense.shape().back();
    const Value all = move_axis(reshape(dense, {op_.samples, heads, length_, width}), 1, 2);
    return gather(reshape(all, {op_.samples * length_, heads, width}), rows_, 0);
  }

 private:
  const PackedAttention& op_;
  Value rows_;
  int64_t length_;
};

/// A PackedAttention's operands, as its dense op would get them.
struct Unpacked {
  Unpacked(const PackedAttention& op, const Values& packed)
      : queries(op, packed.end()[-2], op.scores.end()[-2]),
        keys(op, packed.back(), op.scores.back()),
        in(joined({{queries.unpack(packed[0]), keys.unpack(packed[1]), keys.unpack(packed[2])},
                   part_of(packed, Attention::bias_operand, packed.size() - 2)})) {}

  PackedRows queries, keys;
  Values in;
};

}  // namespace

int64_t group_size(const Shape& queries, const Shape& keys) {
  if (queries.size() < 3 || keys.size() < 3 || keys.end()[-3] == 0) return 1;
  return std::max<int64_t>(queries.end()[-3] / keys.end()[-3], 1);
}

TensorType Attention::infer(const Types& operands) const {
  require(operands.size() == term_operand() + (has_term ? 1 : 0),
          "attention has the wrong number of operands");
  require(0 <= guard && guard <= static_cast<int>(Softmax::Guard::any), "there is no guard {}",
          guard);
  require(none <= replaces && replaces <= outside, "there is no way {} to replace scores",
          replaces);
  require(has_spans || (!has_fill && replaces != outside), "attention lacks its spans");
  TensorType keys = operands[1], values = operands[2];
  require_float(keys);
  require(keys.rank() >= 2 && values.rank() == keys.rank(),
          "the keys {} and the values {} are no stacks of matrices", keys, values);
  if (const int64_t copies = group_size(operands[0].shape, keys.shape); copies > 1) {
    keys.shape.end()[-3] *= copies;
    values.shape.end()[-3] *= copies;
  }
  std::swap(keys.shape.end()[-2], keys.shape.back());
  const TensorType scores = MatMul().infer(operands[0], keys);
  TensorType row = scores, spans = {DType::i64, scores.shape};
  row.shape.end()[-2] = 1;
  spans.shape.back() = 2;
  if (has_bias && operands[bias_operand] != row)
    require_type(operands[bias_operand], scores, "the bias");
  if (has_spans) require_type(operands[spans_operand()], spans, "the spans");
  if (has_fill) require_type(operands[fill_operand()], row, "the fill");
  if (has_dropout) {
    Draw().infer({operands[key_operand()], operands[key_operand() + 1]});
    require_type(operands[key_operand() + 2], {scores.dtype, {}}, "the gain");
  }
  if (has_term) {
    TensorType term = scores;
    for (int axis = 0; axis + 1 < std::min(scores.rank(), operands.back().rank()); ++axis) {
      if (operands.back().shape[axis] == 1) term.shape[axis] = 1;
    }
    require_type(operands.back(), term, "the term");
  }
  return MatMul().infer(scores, values);
}

Gradients Attention::gradient(const Backward& op) const {
  if (Gradients tiled = tiled_gradients(AttentionGradient{*this}, *this, op); !tiled.empty())
    return tiled;
  const size_t first = op.input().graph().nodes().size();
  return op.through(first, {spelled_out(*this, op.inputs())});
}

void Attention::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) { return Values{spelled_out(*this, in)}; });
}

Fields AttentionGradient::fields() { return gradient_fields(*this); }

Types AttentionGradient::infer(const Types& operands) const {
  return gradient_types(*this, forward, operands);
}

void AttentionGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    return spelled_out_gradients(*this, in, weights_of(forward, in), in.back());
  });
}

Fields PackedAttention::fields() {
  Fields all = dense.fields();
  all.push_back({"scores", &scores});
  all.push_back({"samples", &samples});
  return all;
}

TensorType PackedAttention::infer(const Types& operands) const {
  require(operands.size() >= 5, "packed attention has too few operands");
  require(scores.size() >= 2 && samples > 0, "packed attention lacks its dense shape");
  Types unpacked(operands.begin(), operands.end() - 2);
  for (const int i : {0, 1, 2}) {
    const Shape& shape = operands[i].shape;
    require(shape.size() == 3, "{} is not rows by heads by features", operands[i]);
    require_type(operands.end()[i == 0 ? -2 : -1], {DType::i64, {shape[0]}}, "the rows");
    unpacked[i].shape = dense_shape(*this, shape, scores.end()[i == 0 ? -2 : -1]);
  }
  require(std::equal(scores.begin(), scores.end() - 1, unpacked[0].shape.begin()),
          "the queries {} have too few heads", operands[0]);
  const TensorType result = dense.infer(unpacked);
  return {result.dtype, with_size(operands[0].shape, 2, result.shape.back())};
}

Gradients PackedAttention::gradient(const Backward& op) const {
  if (Gradients tiled = tiled_gradients(PackedAttentionGradient{*this}, dense, op); !tiled.empty())
    return tiled;
  const size_t first = op.input().graph().nodes().size();
  const auto [queries, keys, in] = Unpacked(*this, op.inputs());
  return op.through(first, {queries.without_fillers(queries.pack(spelled_out(dense, in)))});
}

void PackedAttention::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& packed) {
    const auto [queries, keys, in] = Unpacked(*this, packed);
    return Values{queries.pack(spelled_out(dense, in))};
  });
}

Fields PackedAttentionGradient::fields() { return gradient_fields(*this); }

Types PackedAttentionGradient::infer(const Types& operands) const {
  return gradient_types(*this, forward.dense, operands);
}

void PackedAttentionGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& packed) {
    const auto [queries, keys, in] = Unpacked(forward, part_of(packed, 0, packed.size() - 1));
    // An absent query may have no keys, and its weights of NaN must not reach the gradients.
    const Value dy = packed.back(),
                ones = full(dy.graph(), {dy.dtype(), with_size(dy.shape(), 2, 1)}, 1);
    const Value weights = select(less(0, queries.unpack(ones)), weights_of(forward.dense, in), 0);
    Values gradients =
        spelled_out_gradients({forward.dense, learns_term}, in, weights, queries.unpack(dy));
    gradients[0] = queries.without_fillers(queries.pack(gradients[0]));
    for (const int i : {1, 2}) gradients[i] = keys.without_fillers(keys.pack(gradients[i]));
    return gradients;
  });
}

Value packed_attention(Value dense, int64_t samples, Value q, Value k, Value v, Value query_rows,
                       Value key_rows) {
  const Attention* op = dense.defined_by<Attention>();
  require(op != nullptr, "only an attention can be packed");
  const Values& in = dense.node().operands;
  const Shape scores = with_size(dense.shape(), dense.rank() - 1, in[1].shape().end()[-2]);
  return emit_all(
      PackedAttention{*op, scores, samples},
      joined(
          {{q, k, v}, part_of(in, Attention::bias_operand, in.size()), {query_rows, key_rows}}))[0];
}

}  // namespace taut
