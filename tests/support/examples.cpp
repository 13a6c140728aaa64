#include "support/examples.hpp"

#include <memory>

#include "ops/attention.hpp"
#include "ops/dequantize.hpp"
#include "ops/determinant.hpp"
#include "ops/fourier.hpp"
#include "ops/narrow_map.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/quantized_matmul.hpp"
#include "ops/recurrence.hpp"
#include "ops/region_pool.hpp"
#include "ops/selection.hpp"
#include "support/graphs.hpp"
#include "support/regions.hpp"

namespace taut {
namespace {

PackedAttention two_samples(const Attention& dense = {}) { return {dense, {2, 2, 4, 3}, 2}; }

/// Appends the rows of three queries, and those of four keys and a filler.
Values with_rows(const Values& x) {
  return joined({x,
                 {constant(x[0].graph(), Tensor({3}, Ints{0, 2, 5})),
                  constant(x[0].graph(), Tensor({5}, Ints{0, 2, 4, 5, 5}))}});
}

struct Example {
  std::string_view operands;
  Values (*formula)(const Values&);
};

Value positive(Value x) { return x * x + 0.5; }
Value on(Function function, Value x) { return elementwise(function, {x}); }

Value boxes(Value x) {
  return constant(x.graph(), Tensor({2, 4}, std::vector{0.3, 0.2, 4.1, 2.9, -2.0, 1.0, 7.5, 3.3}));
}

// Its results are an inner value, an operand, a value twice, a constant and a mask.
Values tangle(const Values& x) {
  const Value inner = tanh(x[0] * x[1]), last = exp(inner) * x[0];
  return {last, inner, x[1], last, full_like(x[0], 2), less(x[0], x[1])};
}

Values nested_regions(const Values& x) {
  const Values inner = call_of(x, tangle);
  return {map_elements({inner[0], inner[1]}, tangle)[0]};
}

Values untangle(const Values& x) {
  return {sin(x[0] * x[0]), x[0], cos(exp(x[1])), x[1], x[0] * x[1], less(x[1], x[0])};
}

Values branches(double condition, const Values& operands) {
  return if_of(flag(operands[0], condition), operands, tangle, untangle);
}

// The bodies of loops take (trip, condition, carried..., captured...).

Values recurrence(const Values& x) { return {x[1], tanh(x[2] * x[3] + cast(x[0], x[2].dtype()))}; }

Values swapping(const Values& x) { return {x[1], x[3], sin(x[2]) * x[4]}; }

// The third carried value reaches the first only after two trips.
Values delay_line(const Values& x) { return {x[1], sin(x[3]), cos(x[4]), x[5] * x[5]}; }

Values ending_early(const Values& x) { return {less(x[0], 1), recurrence(x)[1]}; }

Values scanning(const Values& x) {
  const Value state = tanh(matmul(x[2], exp(x[5])) + gather(x[4], x[0], 0));
  return {x[1], state, emit(SetRow{}, x[3], x[0], state * state)};
}

Values nested_flow(const Values& x) {
  const auto inner_loop = FORMULA(loop_of(2, {x[0]}, {x[1]}, recurrence));
  const auto inner_call = FORMULA(call_of(x, tangle)[0]);
  return {x[1], sin(if_of(equal(x[0], 1), {x[2], x[3]}, inner_call, inner_loop)[0])};
}

// The second carried value has an infinite slope, but no bearing on the first.
Values with_a_bystander(const Values& x) { return {x[1], sin(x[2]), sqrt(x[2] - x[2])}; }

Values norm_of(NormKind kind, const Values& x) {
  return {normalize({kind, 0.1}, x[0], x[1], x[2]).y};
}

Values norm_gradient_of(NormKind kind, const Values& x) {
  const Normalized forward = normalize({kind, 0.1}, x[0], x[1], x[1]);
  return emit_all(NormGradient{{kind, 0.1}}, {x[0], x[1], forward.mean, forward.variance, x[0]});
}

Region on_scalars(size_t count, const Formula& formula) {
  return std::make_shared<Graph>(graph_of(Types(count, {DType::f64, {}}), formula));
}

// Of two sums, two states and a sequence.
Values gated_cell(const Values& x) {
  const Value memory = sigmoid(x[0]) * x[3] + tanh(x[1]);
  return {memory * x[4], sin(memory + x[2]), memory};
}

const Window overlapping = {{3, 2}, {2, 1}, {1, 2}, {1, 0}, {1, 2}};
const Window pairs = {{2}, {2}, {1}, {0}, {0}};

const Example table[] = {
    {"f64[]", FORMULA(constant(x[0].graph(), Tensor({2}, std::vector{0.1, -3e100})))},
    {"f64[5]", FORMULA(emit(Cast{DType::f64}, x[0]))},

    {"f64[9]", FORMULA(-x[0])},
    {"f64[9]", FORMULA(abs(x[0]))},
    {"f64[9]", FORMULA(sign(x[0]))},
    {"f64[9]", FORMULA(on(Function::floor, x[0]))},
    {"f64[9]", FORMULA(on(Function::ceil, x[0]))},
    {"f64[9]", FORMULA(on(Function::round, x[0]))},
    {"f64[9]", FORMULA(relu(x[0]))},
    {"f64[9]", FORMULA(sqrt(positive(x[0])))},
    {"f64[9]", FORMULA(exp(x[0]))},
    {"f64[9]", FORMULA(expm1(x[0]))},
    {"f64[9]", FORMULA(log(positive(x[0])))},
    {"f64[9]", FORMULA(log1p(positive(x[0])))},
    {"f64[9]", FORMULA(tanh(x[0]))},
    {"f64[9]", FORMULA(sigmoid(x[0]))},
    {"f64[9]", FORMULA(erf(x[0]))},
    {"f64[9]", FORMULA(on(Function::gelu, x[0]))},
    {"f64[9]", FORMULA(on(Function::gelu_tanh, x[0]))},
    {"f64[9]", FORMULA(on(Function::gelu_slope, x[0]))},
    {"f64[9]", FORMULA(on(Function::gelu_tanh_slope, x[0]))},
    {"f64[9]", FORMULA(sin(x[0]))},
    {"f64[9]", FORMULA(cos(x[0]))},
    {"f64[9]", FORMULA(on(Function::asin, 0.4 * x[0]))},
    {"f64[9]", FORMULA(on(Function::acos, 0.4 * x[0]))},
    {"f64[9]", FORMULA(on(Function::atan, x[0]))},
    {"f64[9]", FORMULA(on(Function::asinh, x[0]))},
    {"f64[9]", FORMULA(on(Function::acosh, positive(x[0]) + 1))},
    {"f64[9]", FORMULA(on(Function::atanh, 0.4 * x[0]))},
    {"i32[9] i32[9]", FORMULA(elementwise(Function::bit_and, {x[0], x[1]}))},
    {"i32[9] i32[9]", FORMULA(elementwise(Function::bit_or, {x[0], x[1]}))},
    {"i32[9] i32[9]", FORMULA(elementwise(Function::bit_xor, {x[0], x[1]}))},
    {"i32[9] i32[9]", FORMULA(elementwise(Function::shift_left, {x[0], x[1]}))},
    {"i32[9] i32[9]", FORMULA(elementwise(Function::shift_right, {x[0], x[1]}))},
    {"f64[3]", FORMULA(emit(BitCast{DType::i64}, x[0]))},
    {"f64[9]", FORMULA(on(Function::is_nan, x[0]))},
    {"f64[9]", FORMULA(logical_not(less(x[0], 0)))},
    {"f64[2,1,3] f64[4,1]", FORMULA(x[0] + x[1], x[0] + x[0])},
    {"f64[2,3] f64[]", FORMULA(x[0] - x[1], x[0] - x[0])},
    {"f64[2,3] f64[3]", FORMULA(x[0] * x[1], x[0] * x[0])},
    {"f64[2,3] f64[2,1]", FORMULA(x[0] / positive(x[1]), x[0] / x[0])},
    {"f64[9] f64[9]", FORMULA(elementwise(Function::rem, {5 * x[0], positive(x[1])}))},
    {"f64[9] f64[9]", FORMULA(pow(positive(x[0]), x[1]), pow(x[0], 3), pow(2, x[1]))},
    {"f64[9]", FORMULA(pow(relu(x[0]), 0), pow(0, positive(x[0])))},
    {"f64[9] f64[9]", FORMULA(maximum(x[0], x[1]), maximum(x[0], x[0]))},
    {"f64[9] f64[9]", FORMULA(minimum(x[0], x[1]), minimum(x[0], x[0]))},
    {"f64[9] f64[9]", FORMULA(equal(x[0], x[1]))},
    {"f64[9] f64[9]", FORMULA(less(x[0], x[1]))},
    {"f64[9] f64[9]", FORMULA(less_equal(x[0], x[1]))},
    {"f64[9] bool[9]", FORMULA(logical_and(less(x[0], 0), x[1]))},
    {"f64[9] bool[9]", FORMULA(logical_or(less(x[0], 0), x[1]))},
    {"bool[2,5] f64[5] f64[2,1]", FORMULA(select(x[0], x[1], x[2]), select(x[0], x[1], x[1]))},

    {"f64[2,3,2]", FORMULA(reshape(x[0], {3, 4}))},
    {"f64[2,3,4]", FORMULA(transpose(x[0], {1, 2, 0}))},
    {"f64[3,1]", FORMULA(broadcast_to(x[0], {2, 3, 4}), broadcast_to(x[0], {1, 3, 1}))},
    {"f64[5,6]", FORMULA(slice(x[0], {{1, 5}, {2, -2}}, {2, 3}))},
    {"f64[2,3]", FORMULA(pad(x[0], {{1, 5}, {2, -2}}, {5, 6}))},
    {"f64[2,3] f64[2,1] f64[2,0]", FORMULA(concat({x[0], x[1], x[2], x[0]}, 1))},

    {"f64[2,3,4]", FORMULA(sum(x[0], {0, 2}), mean(x[0], {1}))},
    {"f64[2,3,4]", FORMULA(reduce(Reduction::max, x[0], {1, 2}))},
    {"f64[2,3,4]", FORMULA(reduce(Reduction::min, x[0], {0}))},
    {"f64[3]", FORMULA(reduce(Reduction::max, broadcast_to(x[0], {4, 3}), {0}))},
    {"f64[2,3,4]", FORMULA(reduce(Reduction::product, x[0], {1}))},
    {"f64[2,3,4]", FORMULA(reduce(Reduction::log_sum_exp, x[0], {0, 2}))},
    {"f64[2,3]", FORMULA(arg_max(x[0], 1))},

    // Random indices are below 3, so these repeat some and miss others.
    {"f64[2,4,2] i64[2,3]", FORMULA(gather(x[0], x[1], 1))},
    {"f64[4,2] i64[]", FORMULA(gather(x[0], x[1], 0))},
    {"f64[2,4,2] i64[5] f64[2,5,2]", FORMULA(scatter_add(x[0], x[1], x[2], 1))},
    {"f64[2,4,2] i64[2,5,2]", FORMULA(gather_elements(x[0], x[1], 1))},
    {"f64[2,4,2] i64[2,5,2] f64[2,5,2]", FORMULA(scatter_add_elements(x[0], x[1], x[2], 1))},

    {"f64[4]", FORMULA(check_labels(cast(abs(x[0]), DType::i32), 3, "a \"quoted\" \\ name"))},
    {"f64[4]", FORMULA(check_finite(x[0], "the loss"))},
    {"f64[4]", FORMULA(watch(x[0]))},
    {"f64[4]", FORMULA(emit(StraightThrough{}, stop_gradient(x[0]), x[0]))},
    {"f64[4,2] i64[2,3] f64[2,3,2]", FORMULA(scatter(Combine::replace, x[0], x[1], x[2]))},
    {"f64[4,2] i64[2,3] f64[2,3,2]", FORMULA(scatter(Combine::product, x[0], x[1], x[2]))},
    {"f64[4,2] i64[2,3] f64[2,3,2]", FORMULA(scatter(Combine::max, x[0], x[1], x[2]))},
    {"f64[4,2] i64[2,3] f64[2,3,2]", FORMULA(scatter(Combine::min, x[0], x[1], x[2]))},
    {"f64[2,4,3]", FORMULA(emit(Cumulative{Reduction::sum, 1}, x[0]))},
    {"f64[2,4,3]", FORMULA(emit(Cumulative{Reduction::product, 1}, x[0]))},
    {"f64[2,4,3]", FORMULA(emit(Cumulative{Reduction::log_sum_exp, 1}, x[0]))},
    {"f64[2,4] f64[2,4]", FORMULA(emit(BackwardRecurrence{1}, x[0], x[1]))},
    {"f64[2,5]", FORMULA(emit(TopIndices{1, 3, false}, x[0]))},
    {"i32[2,5]", FORMULA(emit_all(NonZero{}, x))},
    {"i32[9,2]", FORMULA(emit_all(Unique{false}, x))},
    {"f64[1,6,4] f64[1,2,6] f64[] f64[]", FORMULA(emit_all(SuppressBoxes{3}, x))},
    {"f64[2,6,2]", FORMULA(emit(Fourier{}, x[0]), emit(Fourier{true}, slice_axis(x[0], 1, 0, 4)))},
    {"f64[2,3,3]", FORMULA(emit(Determinant{}, x[0]))},
    {"u8[2,3] f64[256,2] f64[2] f64[2]", FORMULA(emit_all(Dequantize{}, x))},
    {"i8[4,2] f64[256,2] f64[2,4] f64[2,4]", FORMULA(emit_all(Dequantize{}, x))},
    {"f64[2,6] u8[4,3] f64[4] f64[4]", FORMULA(emit_all(QuantizedMatMul{4, -8, true}, x))},
    {"f64[2,3] i8[3,4] i8[4]", FORMULA(emit(IntegerMatMul{}, cast(round(x[0] * 9), DType::f32), x[1], cast(x[2], DType::f32)))},
    {"f64[2,3,3]", FORMULA(emit(Cofactors{}, x[0]))},
    {"f64[3,2,4,5] i64[2]", FORMULA(emit(RegionPool{{2, 3}}, x[0], boxes(x[0]), x[1]),
                                    emit(RegionPool{{2, 1}, true, 2}, x[0], boxes(x[0]), x[1]))},
    {"f64[3,2,4,5] i64[2] f64[2,2,1,2]",
     FORMULA(emit(RegionPoolGradient{{{1, 2}, true, -1}}, x[0], boxes(x[0]), x[1], x[2]))},
    {"f64[2,2,5,4]", FORMULA(emit(MaxPoolIndices{overlapping}, x[0]))},
    {"f64[2,3]", FORMULA(emit(Softmax{1, Softmax::Guard::any}, x[0]))},
    {"f64[2,3]", FORMULA(emit(Softmax{0, Softmax::Guard::masked}, x[0]))},
    {"i64[2,2] i64[2]", FORMULA(emit_all(CheckTargets{2, 4, 3}, {x[0], x[1], x[1]}))},
    {"f64[4,2,4] i64[2,2] i64[2]", FORMULA(emit(CtcLoss{3}, x[0], x[1], x[2] + 2, x[2]),
                                           emit(CtcLoss{3, true, true}, x[0], x[1], x[2], x[2]))},
    {"f64[3,2,4] i64[2]", FORMULA(emit_all(CtcSearch{1, 5, 2}, x))},

    {"f64[2,3,2] f64[2,4,2] f64[2,4,3] f64[2,3,4]", FORMULA(emit_all(Attention{0.7, 0, true}, x))},
    {"f64[3,2] f64[4,2] f64[4,3] i64[] f64[]",
     FORMULA(emit(Attention{1, 0, false, true}, x[0], x[1], x[2], x[3],
                  full(x[0].graph(), {DType::f32, {}}, 0.4), x[4]))},
    {"f64[3,2] f64[4,2] f64[4,3] f64[3,3]", FORMULA(emit_all(AttentionGradient{}, x))},
    {"f64[3,2] f64[2,4] f64[4] i64[3]", FORMULA(emit_all(ProjectedEntropy{}, x))},
    {"f64[3,2] f64[2,4] f64[4] i64[3]", [](const Values& x) {
       const Values summary = emit_all(ProjectedSummary{}, {x[0], x[1], x[2], x[3] - 1});
       return Values{summary[0], summary[1]};
     }},
    {"f64[3,2] f64[2,4] f64[4] i64[3] f64[3]", FORMULA(emit_all(ProjectedEntropyGradient{}, x))},
    {"f64[4,3,2] f64[2,4,2] f64[2,4,3]",
     [](const Values& x) {
       const Value spans = constant(x[0].graph(), Tensor({3, 2}, Ints{0, 2, 0, 3, 1, 4}));
       const Values in = joined({x, {broadcast_to(spans, {4, 3, 2})}});
       const Attention filled = {.has_spans = true, .has_fill = true, .replaces = Attention::outside};
       const Value fill = full(x[0].graph(), {DType::f64, {4, 1, 4}}, -1);
       return joined({emit_all(Attention{.has_spans = true}, in), emit_all(filled, joined({in, {fill}}))});
     }},
    {"f64[3,2,2] f64[5,1,2] f64[5,1,3]", FORMULA(emit_all(two_samples(), with_rows(x)))},
    {"f64[3,2,2] f64[5,1,2] f64[5,1,3] f64[2,2,1,3]",
     FORMULA(emit_all(two_samples({.has_bias = true}), with_rows(x)))},
    {"f64[3,2,2] f64[5,1,2] f64[5,1,3] f64[1,2,4,3]",
     FORMULA(emit_all(two_samples({.scale = 0.7, .has_term = true}), with_rows(x)))},
    {"f64[2,3,2] f64[2,4,2] f64[2,4,3] f64[1,3,4]",
     FORMULA(emit_all(Attention{.scale = 0.7, .has_term = true}, x))},
    {"f64[3,2,2] f64[5,1,2] f64[5,1,3] f64[3,2,3]",
     FORMULA(emit_all(PackedAttentionGradient{two_samples()},
                      joined({with_rows(part_of(x, 0, 3)), {x[3]}})))},
    {"f64[3,2,4] f64[4,2] f64[2,2] f64[2,2] f64[3,2,2]",
     FORMULA(emit_all(Recurrence{on_scalars(5, gated_cell)}, x))},
    {"f64[3,2,4] f64[4,2] f64[2,2] f64[2,2] f64[3,2,2]",
     FORMULA(emit_all(Recurrence{on_scalars(5, gated_cell), true}, x)[2])},
    {"f64[3,2,2] f64[2,2] f64[2,2]",
     FORMULA(emit_all(RecurrenceGradient{on_scalars(2, FORMULA(x[0] * x[1], x[1]))}, x))},
    {"f64[2,3] f64[3,4] f64[8]",
     FORMULA(emit_all(
         Fused{region_of({x[0], x[1]}, FORMULA(matmul(x[0], x[1]))), on_scalars(2, tangle), {8}},
         x))},

    {"f64[2,3] f64[3,4]", FORMULA(matmul(x[0], x[1]))},
    {"f64[3,3]", FORMULA(matmul(x[0], x[0]), matmul(x[0], transpose_matrices(x[0])))},
    {"f64[2,3,2] f64[2,4,3]", FORMULA(matmul(transpose_matrices(x[0]), transpose_matrices(x[1])))},
    {"f64[3,2,2] f64[2,3,4]", FORMULA(matmul(transpose(x[0], {1, 2, 0}), x[1]))},
    {"f64[2,1,2,3] f64[3,3,2] f64[3]",
     FORMULA(matmul(x[0], x[1]), matmul(x[0], x[2]), matmul(x[2], x[1]), matmul(x[2], x[2]))},

    {"f64[2,2,5,4]", FORMULA(max_pool(x[0], overlapping))},
    {"f64[2,2,5,4]", FORMULA(sum_pool(x[0], overlapping))},
    {"f64[1,2,5]", FORMULA(max_pool(x[0], pairs), sum_pool(x[0], pairs))},
    {"f64[1,2,5] f64[1,2,2]", FORMULA(emit(MaxPoolGradient{pairs}, x[0], x[1]))},
    {"f64[1,2,2]", FORMULA(emit(SumPoolGradient{pairs, {1, 2, 5}}, x[0]))},

    {"f64[2,3,4]", FORMULA(softmax(x[0], 1), softmax(x[0], 2), log_softmax(x[0], 0))},
    {"f64[2,3] f64[2,3]", FORMULA(emit(SoftmaxGradient{1}, x[0], x[1]))},

    {"f64[2,3,4] f64[4] f64[4]", FORMULA(norm_of(NormKind::layer, x))},
    {"f64[4]", FORMULA(norm_of(NormKind::layer, {x[0], x[0], x[0]}))},
    {"f64[2,3,4] f64[4] f64[4]", FORMULA(norm_of(NormKind::rms, x))},
    {"f64[2,3,4] f64[3] f64[3]", FORMULA(norm_of(NormKind::batch, x))},
    {"f64[5,3] f64[3] f64[3]", FORMULA(norm_of(NormKind::batch, x))},
    {"f64[2,3] f64[3]", FORMULA(norm_gradient_of(NormKind::layer, x))},
    {"f64[2,3] f64[3]", FORMULA(norm_gradient_of(NormKind::rms, x))},
    {"f64[2,3] f64[3]", FORMULA(norm_gradient_of(NormKind::batch, x))},

    {"f64[2,3] f64[3]", FORMULA(map_elements(x, tangle))},
    {"f64[4]", FORMULA(map_elements({x[0], x[0]}, tangle))},
    {"f64[4]", FORMULA(map_elements({x[0], sin(x[0])}, tangle)[1])},
    {"f64[2,3] f64[2,3]", FORMULA(call_of(x, tangle))},
    {"f64[4]", FORMULA(call_of({x[0], x[0]}, tangle))},
    {"f64[4]", FORMULA(call_of({sin(x[0]), x[0]}, nested_regions))},
    {"f64[2,3] f64[3] f64[3]", FORMULA(call_of(x, FORMULA(norm_of(NormKind::layer, x))))},

    {"f64[3] f64[3]", FORMULA(branches(1, x))},
    {"f64[3] f64[3]", FORMULA(branches(0, x))},
    {"f64[3]", FORMULA(branches(1, {x[0], x[0]})[0])},
    {"f64[3]", FORMULA(branches(0, {x[0], x[0]})[2])},
    {"f64[3] f64[3]", FORMULA(loop_of(3, {x[0]}, {x[1]}, recurrence))},
    {"f64[3] f64[3]", FORMULA(loop_of(0, {x[0]}, {x[1]}, recurrence))},
    {"f64[3]", FORMULA(loop_of(3, {x[0]}, {x[0]}, recurrence))},
    {"f64[3] f64[3]", FORMULA(loop_of(5, {x[0]}, {x[1]}, ending_early))},
    {"f64[2] f64[2] f64[2]", FORMULA(loop_of(3, {x[0], x[1]}, {x[2]}, swapping))},
    {"f64[2] f64[2]", FORMULA(loop_of(3, {x[0], x[0]}, {x[1]}, swapping)[1])},
    {"f64[2] f64[2]", FORMULA(loop_of(4, {x[0], x[0], x[0]}, {x[1]}, delay_line)[0])},
    {"f64[2]", FORMULA(loop_of(2, {x[0], x[0]}, {}, with_a_bystander)[0])},
    {"f64[1,2] f64[3,1,2] f64[3,1,2] f64[2,2]",
     FORMULA(loop_of(3, {x[0], x[1]}, {x[2], x[3]}, scanning))},
    {"f64[2] f64[2]", FORMULA(loop_of(3, {x[0]}, {x[1]}, nested_flow))},
    {"f64[3,2] f64[2]", FORMULA(emit(SetRow{}, x[0], random_indices(x[0], {}, 3), x[1]))},
    {"f64[2,3] f64[3]",
     [](const Values& x) { return sum_elements(x, FORMULA(x[0] * x[1], x[0])); }},
    {"f32[2,3] f32[3,2]", [](const Values& x) { return mixed(DType::bf16, Op(MatMul{}), x); }},
    {"i8[2,3] f32[2,1] f64[] bool[]",
     [](const Values& x) {
       return emit_all(NarrowMap{scalar_body({x[1]}, FORMULA(x[0] * 0.9)), {0}, 0, 3}, x);
     }},
    {"i64[] i64[]", FORMULA(mix_key(x[0], x[1]))},
    {"i64[]", FORMULA(emit(Draw{{2, 3}}, x[0]))},
    {"f32[] i64[]", FORMULA(emit(Draw{{5}}, x[1], x[0]))},
    {"f32[] i64[] i64[2]", FORMULA(emit(DrawRows{3}, x[1], x[2]), emit(DrawRows{5}, x[1], x[0], x[2]))},
};

struct Convolution {
  Conv conv;
  Shape x, w;
};

const Convolution convolutions[] = {
    {{{{3}, {2}, {1}, {1}, {0}}}, {2, 2, 7}, {3, 2, 3}},
    {{{{2}, {3}, {1}, {3}, {3}}, 2}, {1, 2, 4}, {4, 1, 2}},
    {{overlapping, 2}, {2, 4, 5, 4}, {2, 2, 3, 2}},
    {{{{2, 1, 2}, {1, 2, 1}, {2, 1, 1}, {0, 0, 1}, {1, 0, 0}}}, {1, 2, 3, 4, 2}, {2, 2, 2, 1, 2}},
};

}  // namespace

std::vector<Graph> primitive_examples() {
  std::vector<Graph> graphs;
  for (const Example& example : table) {
    graphs.push_back(graph_of(parse_types(example.operands), example.formula));
  }
  for (const Convolution& each : convolutions) {
    const TensorType x = {DType::f64, each.x}, w = {DType::f64, each.w}, y = each.conv.infer(x, w);
    const auto add = [&](const Op& op, const Types& operands) {
      graphs.push_back(graph_of(
          operands, [&](const Values& in) { return in[0].graph().add(op, in).results(); }));
    };
    add(Op(each.conv), {x, w});
    add(Op(ConvInputGradient{each.conv, each.x}), {y, w});
    add(Op(ConvWeightGradient{each.conv}), {x, y});
  }
  return graphs;
}

}  // namespace taut
