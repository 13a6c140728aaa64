#include "kernels/cases.hpp"

#include <cmath>

#include "ops/attention.hpp"
#include "ops/dequantize.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/recurrence.hpp"
#include "ops/selection.hpp"

namespace taut {
namespace {

// Results that are operands, repeat, are constant, or are made before the last read of an operand.
Values crossing(const Values& x) {
  const Value early = x[0] + x[1], mask = less(x[0], x[1]);
  const Value late = select(mask, tanh(early) * x[0], x[1] - 1) * cast(mask, DType::f32);
  return {early, late, x[1], late, full_like(x[0], 3), mask, cast(relu(x[0]), DType::boolean)};
}

const Window uneven = {{3, 2}, {2, 1}, {1, 2}, {1, 0}, {1, 2}};
const Window same_3x3 = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
const Window cube = {{2, 1, 2}, {1, 2, 1}, {2, 1, 1}, {0, 0, 1}, {1, 0, 0}};
// Its first and last positions lie wholly in the padding.
const Window overhanging = {{2}, {3}, {1}, {3}, {4}};

}  // namespace

Cases elementwise_cases() {
  Cases cases;
  for (const Function function : functions_of_f32()) {
    cases.add(Op(Elementwise{function}), operands_of(function, {9, 67}));
  }
  cases.add("f32[9,67]", FORMULA(cast(relu(x[0]), DType::boolean)));
  for (const DType dtype : {DType::boolean, DType::i8, DType::u8, DType::i32, DType::i64}) {
    cases.add(Op(Cast{DType::f32}), {{dtype, {9, 67}}});
    cases.add(Op(Cast{dtype}), {f32({9, 67})});
  }
  cases.add("f32[67,67]", FORMULA(x[0] + transpose_matrices(x[0])));
  cases.add("f32[67,67]", FORMULA(x[0] - slice_axis(x[0], 0, 0, 1)));
  // Around a vector, a padded tile, a tile, and the size at which threads start.
  for (const Shape& shape : std::vector<Shape>{
           {}, {1}, {15}, {64}, {65}, {511}, {512}, {513}, {3, 1024}, {3, 5, 7, 11}, {37, 701}}) {
    cases.add(Op(Elementwise{Function::sub}), {f32(shape), f32(shape)});
    cases.push_back({{f32(shape), f32(shape)}, FORMULA(map_elements(x, crossing))});
  }
  cases.add("f32[2,640] f32[2,640]", FORMULA(map_elements(x, FORMULA(x[1], x[0]))));
  cases.add("f32[2,640] f32[2,640]", FORMULA(map_elements(x, FORMULA(x[0] + x[1], x[0] - x[1]))));
  cases.add("f32[2,640] f32[]", FORMULA(map_elements(x, FORMULA(x[0] * x[1], exp(x[1])))));
  return cases;
}

Cases movement_cases() {
  Cases cases;
  for (const char* type : {"f32[3,5,7]", "f32[2,16,33]", "f32[5,67,83]", "bool[3,5,7]",
                           "f16[3,5,7]", "i32[3,5,7]", "i64[3,5,7]"}) {
    cases.add(type, FORMULA(transpose(x[0], {2, 0, 1}), transpose(x[0], {0, 2, 1}),
                            reshape(x[0], {x[0].size()}), slice_axis(x[0], 1, 1, 3),
                            broadcast_to(slice_axis(x[0], 2, 2, 1), x[0].shape())));
    cases.add(type, FORMULA(concat({x[0], slice_axis(x[0], 1, 2, 1), x[0]}, 1)));
    cases.add(type, FORMULA(pad(x[0], {{1, 0, 84}, {1, 2, -1}}, {6, 135, 85})));
  }
  cases.add("f32[3,5] f32[3,1] f32[3,18]", FORMULA(concat(x, 1)));
  cases.add("f32[1,5] f32[4,5]", FORMULA(concat(x, 0)));
  return cases;
}

Cases reduction_cases() {
  const std::pair<Shape, Ints> geometries[] = {
      {{1}, {0}},          {{3, 15}, {1}},   {{3, 32}, {1}},      {{3, 33}, {1}},
      {{9, 17}, {0}},      {{3, 5, 7}, {1}}, {{3, 5, 7}, {0, 2}}, {{3, 1, 7, 2}, {1, 2}},
      {{3, 5, 7}, {}},     {{61, 431}, {1}}, {{2, 13001}, {1}},   {{431, 61}, {0}},
      {{2, 8195, 3}, {1}}, {{3, 8193}, {1}}, {{100'003}, {0}}};
  Cases cases;
  for (const auto& [shape, axes] : geometries) {
    for (int i = 0; i < reduction_count; ++i) {
      const Reduce op = {static_cast<Reduction>(i), axes};
      if (op.kind != Reduction::product || element_count(shape) < 1000) {
        cases.add(Op(op), {f32(shape)});
      } else {  // A long product would underflow, but one of signs is exact.
        const auto of_signs = [op](const Values& x) { return Values{emit(op, sign(x[0] + 1e-4))}; };
        cases.push_back({{f32(shape)}, of_signs});
      }
    }
    if (axes.size() == 1) cases.add(Op(ArgMax{static_cast<int>(axes[0])}), {f32(shape)});
  }
  return cases;
}

Cases softmax_cases() {
  const std::pair<Shape, int> geometries[] = {{{3, 1}, 1},   {{3, 15}, 1},   {{3, 32}, 1},
                                              {{3, 33}, 1},  {{3, 5, 7}, 1}, {{19, 5}, 0},
                                              {{31, 257}, 1}};
  Cases cases;
  for (const auto& [shape, axis] : geometries) {
    cases.add(Op(Softmax{axis}), {f32(shape)});
    cases.add(Op(SoftmaxGradient{axis}), {f32(shape), f32(shape)});
  }
  // Rows of -inf, and rows with NaN.
  cases.add("f32[99,2]", FORMULA(emit(Softmax{1, Softmax::Guard::any}, log(round(x[0] / 3))),
                                 emit(Softmax{1, Softmax::Guard::masked}, log(round(x[0] / 3)))));
  return cases;
}

Cases norm_cases() {
  Cases cases;
  for (int i = 0; i < norm_kind_count; ++i) {
    const Norm norm = {static_cast<NormKind>(i), 0.01};
    for (const Shape& shape : std::vector<Shape>{
             {3, 1}, {1, 15}, {9, 32}, {2, 33, 5}, {3, 5, 4, 7}, {131, 101}, {8195, 3}}) {
      const TensorType x = f32(shape);
      const TensorType scale = f32({norm.kind == NormKind::batch ? shape[1] : shape.back()});
      const TensorType statistic = norm.infer(x, scale, scale)[1];
      cases.add(Op(norm), {x, scale, scale});
      const auto gradient = [norm](const Values& in) {
        return emit_all(NormGradient{norm}, {in[0], in[1], in[2], abs(in[3]) + 1, in[4]});
      };
      cases.push_back({{x, scale, statistic, statistic, x}, gradient});
    }
  }
  return cases;
}

Cases matmul_cases() {
  Cases cases;
  for (const char* types :
       {"f32[1,1] f32[1,1]", "f32[1,7] f32[7,1]", "f32[7,1] f32[1,5]", "f32[1,33] f32[33,17]",
        "f32[17,33] f32[33,1]", "f32[67,35] f32[35,83]", "f32[2,5,7] f32[2,7,3]",
        "f32[1,5,7] f32[1,7,3]", "f32[4,1,7] f32[4,7,1]", "f32[3,3,37,41] f32[3,3,41,43]"}) {
    cases.add(Op(MatMul{}), parse_types(types));
  }
  cases.add("f32[19,19]", FORMULA(matmul(x[0], transpose_matrices(x[0]))));
  return cases;
}

Cases convolution_cases() {
  const struct {
    Conv conv;
    Shape x, w;
  } geometries[] = {
      {{{{3}, {2}, {1}, {1}, {0}}}, {2, 3, 11}, {5, 3, 3}},
      {{overhanging}, {2, 3, 4}, {5, 3, 2}},
      {{same_3x3}, {3, 17, 5, 7}, {19, 17, 3, 3}},
      {{same_3x3}, {1, 1, 5, 7}, {1, 1, 3, 3}},
      {{same_3x3, 17}, {2, 17, 5, 7}, {17, 1, 3, 3}},
      {{uneven, 2}, {2, 6, 9, 5}, {10, 3, 3, 2}},
      {{{{1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}}, {2, 16, 6, 7}, {33, 16, 1, 1}},
      {{{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}}, {2, 16, 6, 7}, {33, 16, 1, 1}},
      {{uneven, 9}, {2, 9, 9, 5}, {9, 1, 3, 2}},
      {{overhanging, 70}, {3, 70, 4}, {70, 1, 2}},
      {{cube}, {2, 3, 5, 4, 3}, {5, 3, 2, 1, 2}},
  };
  Cases cases;
  for (const auto& [conv, x, w] : geometries) {
    const TensorType y = conv.infer(f32(x), f32(w));
    cases.add(Op(conv), {f32(x), f32(w)});
    cases.add(Op(ConvInputGradient{conv, x}), {y, f32(w)});
    cases.add(Op(ConvWeightGradient{conv}), {f32(x), y});
  }
  return cases;
}

Cases pool_cases() {
  const std::pair<Window, Shape> geometries[] = {{overhanging, {2, 1, 4}},
                                                 {uneven, {2, 15, 9, 5}},
                                                 {same_3x3, {4, 33, 7, 5}},
                                                 {cube, {1, 16, 5, 4, 3}}};
  Cases cases;
  for (const auto& [window, x] : geometries) {
    const TensorType y = MaxPool{window}.infer(f32(x));
    cases.add(Op(MaxPool{window}), {f32(x)});
    cases.add(Op(SumPool{window}), {f32(x)});
    cases.add(Op(MaxPoolGradient{window}), {f32(x), y});
    cases.add(Op(SumPoolGradient{window, x}), {y});
  }
  return cases;
}

Cases indexing_cases() {
  Cases cases;
  cases.add("f32[2,4,17] i64[3,5]", FORMULA(gather(x[0], x[1], 1)));
  cases.add("i64[5,4] i64[]", FORMULA(gather(x[0], x[1], 1)));
  cases.add("f32[53,67]", FORMULA(gather(x[0], random_indices(x[0], {401}, 53), 0)));
  cases.add("f32[2,4,17] i64[3,5] f32[2,3,5,17]", FORMULA(scatter_add(x[0], x[1], x[2], 1)));
  cases.add("f32[53,67] f32[401,67]",
            FORMULA(scatter_add(x[0], random_indices(x[0], {401}, 53), x[1], 0)));
  cases.add("f32[5,17] i64[5]", FORMULA(scatter_add(x[0], x[1], x[0], 0)));
  for (const int codes : {1, 2, 4}) {
    cases.add(Op(Dequantize{}), {{DType::u8, {37, 7}}, f32({256, codes}), f32({37}), f32({37})});
    const TensorType by_column = f32({4, 7 * codes});
    cases.add(Op(Dequantize{}), {{DType::i8, {36, 7}}, f32({256, codes}), by_column, by_column});
  }
  cases.add(Op(Scatter{}), parse_types("f32[4,17] i64[3,5] f32[3,5,17]"));
  for (const int axis : {0, 1, 2}) {
    cases.add(Op(Cumulative{Reduction::sum, axis}), parse_types("f32[3,70,5]"));
    cases.add(Op(TopIndices{axis, 3, axis != 1}), parse_types("f32[3,70,5]"));
  }
  cases.add("f32[9,300]", FORMULA(emit(TopIndices{1, 290}, log(round(x[0])))));  // Ties and NaN.
  cases.add("f32[3,4,5] i64[3,7,5]", FORMULA(gather_elements(x[0], x[1], 1)));
  cases.add("u8[301,5] i64[301,23]", FORMULA(gather_elements(x[0], x[1], 1)));
  cases.add(Op(ScatterAddElements{1}), parse_types("f32[3,4,5] i64[3,7,5] f32[3,7,5]"));
  cases.add(Op(ScatterAddElements{0}), parse_types("f32[5,301] i64[23,301] f32[23,301]"));
  return cases;
}

Cases attention_cases() {
  Cases cases;
  // Heads, queries, keys, and the sizes of a key and of a value.
  for (const Ints& n : std::vector<Ints>{
           {1, 1, 1, 1, 1}, {2, 14, 7, 3, 5}, {1, 101, 139, 4, 2}, {4, 9, 18, 83, 66}}) {
    const auto formula = [=](const Values& x) {
      Graph& graph = x[0].graph();
      const auto places = [&](int64_t count) {
        return constant(graph, cast(Tensor({count}, indices_up_to(count)), DType::f32));
      };
      const Value is_later = less(unsqueeze(places(n[1]), 1), places(n[2]));
      const Value key = constant(graph, Tensor({}, Ints{5})), half = full(graph, f32({}), 0.5);
      Values causal = {x[0], x[1], x[2], select(is_later, -INFINITY, x[3]), key, half, half};
      const Attention op = {0.2, 0, true, true};
      Values results = {emit(Attention{0.1}, x[0], x[1], x[2]), emit_all(op, causal)[0]};
      const Attention ahead = {.scale = 0.1, .has_spans = true};
      const Value spans = causal_spans(x[0], 3);
      results.push_back(emit(ahead, x[0], x[1], x[2], spans));
      for (const Value y : emit_all(AttentionGradient{ahead}, {x[0], x[1], x[2], spans, x[4]}))
        results.push_back(y);
      causal.push_back(x[4]);
      for (const Value y : emit_all(AttentionGradient{op}, causal)) results.push_back(y);
      return results;
    };
    const auto stack = [&](int rows, int columns) { return f32({n[0], n[rows], n[columns]}); };
    cases.push_back({{stack(1, 3), stack(2, 3), stack(2, 4), stack(1, 2), stack(1, 4)}, formula});
  }
  return cases;
}

Cases projected_entropy_cases() {
  Cases cases;
  // Rows, features and classes.
  for (const Ints& n : std::vector<Ints>{{1, 1, 1}, {7, 19, 5}, {215, 3, 300}, {301, 3, 100}}) {
    const auto formula = [=](const Values& x) {
      const Values operands = {x[0], x[1], x[2], random_indices(x[0], {n[0]}, n[2]), relu(x[3])};
      Values results = emit_all(ProjectedEntropyGradient{}, operands);
      results.push_back(emit_all(ProjectedEntropyGradient{false}, operands)[1]);
      results.push_back(emit(ProjectedEntropy{}, x[0], x[1], x[2], operands[3]));
      // Half of these are no classes.
      Ints labels = indices_up_to(n[0]);
      for (int64_t& label : labels) label = label * 7 % (2 * n[2]) - n[2] / 2;
      Values sliced = {x[0], x[1], x[2], constant(x[0].graph(), Tensor({n[0]}, labels))};
      for (const Value y : emit_all(ProjectedSummary{}, sliced)) results.push_back(y);
      sliced.push_back(stack({relu(x[3]), x[3]}));
      for (const Value y : emit_all(ProjectedEntropyGradient{}, sliced)) results.push_back(y);
      const Value class_weights = x[2] / static_cast<double>(n[2]);
      sliced.back() = class_weights;
      for (const Value y : emit_all(ProjectedSummary{}, sliced)) results.push_back(y);
      sliced.back() = stack({relu(x[3]), x[3], -x[3]});
      sliced.insert(sliced.end(), {class_weights, x[1], full(x[0].graph(), f32({}), 0.5)});
      for (const Value y : emit_all(ProjectedEntropyGradient{}, sliced)) results.push_back(y);
      for (const double factor : {0.0, 0.5}) {
        Values with_total = operands;
        with_total.insert(with_total.end(), {-x[1], full(x[0].graph(), f32({}), factor)});
        results.push_back(emit_all(ProjectedEntropyGradient{}, with_total)[3]);
      }
      return results;
    };
    cases.push_back({{f32({n[0], n[1]}), f32({n[1], n[2]}), f32({n[2]}), f32({n[0]})}, formula});
  }
  return cases;
}

Cases fused_cases() {
  Cases cases;
  const auto add = [&](const Op& head, Types operands) {
    operands.push_back(head.infer(operands)[0]);
    cases.push_back({operands, [head](const Values& x) { return with_epilogue(head, x); }});
  };
  for (const char* operands :
       {"f32[1,7] f32[7,5]", "f32[67,35] f32[35,83]", "f32[3,5] f32[5,2100]"})
    add(Op(MatMul{}), parse_types(operands));
  add(Op(Norm{NormKind::layer}), parse_types("f32[131,101] f32[101] f32[101]"));
  add(Op(Norm{NormKind::batch}), parse_types("f32[30,5,4,7] f32[5] f32[5]"));
  add(Op(Conv{same_3x3, 17}), parse_types("f32[2,17,5,7] f32[17,1,3,3]"));
  cases.add(
      "f32[401,67] f32[1001,67]",
      FORMULA(with_epilogue(Op(ScatterAdd{0}), {full_like(x[1], 0.5),
                                                random_indices(x[0], {401}, 1001), x[0], x[1]})));
  return cases;
}

Cases recurrence_cases() {
  // Two gates, two states and a sequence.
  const auto cell_of = [](const Formula& formula) {
    return std::make_shared<Graph>(graph_of(Types(5, f32({})), formula));
  };
  const Region forward = cell_of(FORMULA(x[2] * x[4], tanh(x[0] + x[3]) / 4, sigmoid(x[1]) * x[3]));
  const Region backward =
      cell_of(FORMULA(tanh(x[0] + x[2]) / 8, x[1] * x[4] / 8, x[2] / 2, x[3] - x[1], x[2] * x[4]));
  Cases cases;
  // Steps, samples and units.
  for (const Ints& n : std::vector<Ints>{{1, 1, 1}, {4, 3, 5}, {3, 5, 131}, {2, 50, 7}}) {
    const TensorType state = f32({n[1], n[2]});
    const Types operands = {f32({n[0], n[1], 2 * n[2]}), f32({2 * n[2], n[2]}), state, state,
                            f32(n)};
    cases.add(Op(Recurrence{forward, false, true}), operands);
    cases.add(Op(Recurrence{forward, true, false}), operands);
    cases.add(Op(RecurrenceGradient{backward, n[0] % 2 == 0}), operands);
  }
  return cases;
}

Cases ctc_cases() {
  Cases cases;
  for (const Shape& shape : std::vector<Shape>{{1, 1, 4}, {9, 3, 5}, {41, 2, 37}, {700, 1, 4}}) {
    for (const int64_t labels : {1, 6, 7, 23}) {
      const auto formula = [=](const Values& x) {
        const Value targets = random_indices(x[0], {shape[1], labels}, 3);
        const auto lengths = [&](int64_t most) {
          Ints values;
          for (int64_t i = 0; i < shape[1]; ++i) values.push_back(most / (i + 1));
          return constant(x[0].graph(), Tensor({shape[1]}, values));
        };
        const Value frames = lengths(shape[0]), counts = lengths(labels);
        Values results =
            emit_all(CtcLoss{3, labels % 2 == 0, true, true}, {x[0], targets, frames, counts});
        results.push_back(emit(CtcLoss{3}, x[0], targets, frames, counts));
        for (const Value y : emit_all(CtcSearch{3, labels + 2, 2}, {x[0], frames}))
          results.push_back(y);
        return results;
      };
      cases.push_back({{f32(shape)}, formula});
    }
  }
  return cases;
}

Cases training_cases() {
  Cases cases;
  for (const char* operands : {"f32[3,67] f32[3,67]", "f32[130,517] f32[517]", "f32[] f32[]"}) {
    cases.add(operands, [](const Values& x) {
      return sum_elements(x, FORMULA(x[0] * x[0], abs(x[1]), cast(less(x[0], x[1]), DType::f32)));
    });
  }
  cases.add("i64[]", FORMULA(emit(Draw{{3}}, x[0]), emit(Draw{{67, 301}}, x[0])));
  cases.add("i64[]", FORMULA(emit(Draw{{67, 301}}, x[0], full(x[0].graph(), f32({}), 0.3))));
  return cases;
}

Cases precision_cases() {
  Cases cases;
  const Conv conv = {{{3, 2}, {2, 1}, {1, 1}, {1, 0}, {1, 1}}};
  const TensorType x = f32({2, 5, 9, 7}), w = f32({19, 5, 3, 2}), y = conv.infer(x, w);
  for (const DType narrow : {DType::bf16, DType::f16}) {
    const auto add = [&](const Op& product, const Types& operands) {
      cases.push_back({operands, [=](const Values& in) { return mixed(narrow, product, in); }});
    };
    for (const char* operands : {"f32[13,37] f32[37,19]", "f32[2,3,5,7] f32[2,3,7,9]",
                                 "f32[1,7] f32[7,1]", "f32[3,5,1] f32[3,1,4]"}) {
      add(Op(MatMul{}), parse_types(operands));
    }
    add(Op(conv), {x, w});
    add(Op(ConvInputGradient{conv, x.shape}), {y, w});
    add(Op(ConvWeightGradient{conv}), {x, y});
  }
  return cases;
}

}  // namespace taut
