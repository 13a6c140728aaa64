// Products and convolutions that are large enough to be cut into blocks, or transformed.

#include "backend/backend.hpp"
#include "backend/layout.hpp"
#include "cpu/backend.hpp"
#include "ir/evaluate.hpp"
#include "kernels/matching.hpp"
#include "ops/attention.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/quantized_matmul.hpp"
#include "support/regions.hpp"
#include "support/runner.hpp"

namespace taut {
namespace {

void expect_match(const Types& operands, const Formula& formula, double tolerance = 1e-5) {
  const Graph graph = graph_of(operands, formula);
  const std::vector<Tensor> inputs = random_inputs(graph);
  expect_match(graph, inputs, evaluate(graph, inputs), tolerance);
}

/// The same numbers, lying by columns.
Value turned(Value x) { return transpose_matrices(reshape(x, {x.shape()[1], x.shape()[0]})); }

TEST(Products, EachWayOfBlockingAndPacking) {
  // Rows, depth and columns: several blocks each way, tall, deep, and with rows a page apart.
  for (const Ints& n : std::vector<Ints>{{390, 7, 391},
                                         {55, 531, 130},
                                         {790, 9, 70},
                                         {13, 2301, 21},
                                         {1024, 5, 20},
                                         {3, 300, 403},
                                         {83, 102, 115},
                                         {131, 290, 161}}) {
    for (const int turns : {0, 1, 2, 3}) {
      SCOPED_TRACE(to_string(n) + ", turns " + std::to_string(turns));
      expect_match({f32({n[0], n[1]}), f32({n[1], n[2]}), f32({n[0], n[2]})}, [&](const Values& x) {
        const Value a = turns % 2 == 1 ? turned(x[0]) : x[0], b = turns >= 2 ? turned(x[1]) : x[1];
        Values results =
            turns % 3 == 0 ? with_epilogue(Op(MatMul{}), {a, b, x[2]}) : Values{matmul(a, b)};
        results.push_back(mixed(DType::bf16, Op(MatMul{}), {a, b})[0]);
        return results;
      });
    }
  }
}

TEST(Products, QuantizedWeightsInEachWayOfBlocking) {
  // Rows, depth, columns and the block, which may straddle a strip or a step of the depth.
  for (const Ints& n : std::vector<Ints>{{1, 96, 48, 16},
                                         {3, 1056, 24, 24},
                                         {2, 320, 440, 40},
                                         {13, 528, 144, 48},
                                         {790, 16, 72, 8}}) {
    for (const int form : {0, 1, 2, 3}) {
      SCOPED_TRACE(to_string(n) + ", form " + std::to_string(form));
      const QuantizedMatMul op = {form < 2 ? 4 : 8, form == 1 ? -8 : 0, form % 2 == 1};
      const int64_t columns = op.is_transposed ? n[2] - 1 : n[2], blocks = n[1] * columns / n[3];
      const Types operands = {f32({n[0], n[1]}), f32({blocks, n[3] * op.bits / 8}), f32({blocks}),
                              f32({n[0], columns})};
      expect_match(operands, [&](const Values& x) {
        const Value bytes =
            cast(cast(random_indices(x[0], x[1].shape(), 256), DType::f32), DType::u8);
        const Value scales = x[2] / (1 << op.bits);
        return form % 3 == 0 ? with_epilogue(Op(op), {x[0], bytes, x[2], scales, x[3]})
                             : Values{emit(op, x[0], bytes, full_like(scales, 3), scales)};
      });
    }
  }
}

TEST(Products, QuantizedWeightsInEachFormat) {
  struct Format {
    QuantizedMatMul op;
    bool has_numbers = false;
  };
  const std::vector<Format> formats = {{{.bits = 4}},
                                       {{.bits = 4, .lowest = -8, .is_signed = true}},
                                       {{.bits = 8, .lowest = -128, .is_signed = true}},
                                       {{.bits = 4, .starts_high = true}, true}};
  // Rows, the stored matrix's rows and columns, and its block. A block of 0 means scales by column.
  for (const Ints& n : std::vector<Ints>{
           {1, 12, 2208, 32}, {2, 40, 384, 128}, {3, 20, 64, 8}, {1, 36, 72, 0}, {9, 300, 40, 0}}) {
    for (size_t form = 0; form < 2 * formats.size(); ++form) {
      SCOPED_TRACE(to_string(n) + ", form " + std::to_string(form));
      QuantizedMatMul op = formats[form / 2].op;
      op.is_transposed = form % 2 == 0;
      const int64_t block = n[3] > 0 ? n[3] : n[2], blocks = n[1] * n[2] / block;
      const Types operands = {f32({n[0], n[op.is_transposed ? 2 : 1]}),
                              f32({blocks, block * op.bits / 8}),
                              f32(n[3] > 0 ? Shape{blocks} : Shape{4, block}), f32({16})};
      expect_match(operands, [&](const Values& x) {
        const Value bytes =
            cast(cast(random_indices(x[0], x[1].shape(), 256), DType::f32), DType::u8);
        const Value scales = x[2] / (1 << op.bits);
        Values in = {x[0], bytes, n[0] == 1 ? full_like(scales, 3) : x[2], scales};
        if (formats[form / 2].has_numbers) in.push_back(x[3]);
        return emit_all(op, in);
      });
    }
  }
}

TEST(Products, WeightsInBfloat16) {
  for (const Ints& n :
       std::vector<Ints>{{1, 1056, 24}, {3, 72, 440}, {13, 528, 144}, {790, 16, 72}}) {
    for (const bool is_transposed : {false, true}) {
      SCOPED_TRACE(to_string(n));
      const Shape stored = is_transposed ? Shape{n[2] - 1, n[1]} : Shape{n[1], n[2]};
      expect_match({f32({n[0], n[1]}), f32(stored)}, [&](const Values& x) {
        const QuantizedMatMul op = {.bits = 16, .is_transposed = is_transposed};
        return Values{emit(op, x[0], cast(x[1], DType::bf16))};
      });
    }
  }
}

TEST(Products, IntegersAreSummedExactly) {
  // Rows, depth and columns. The deepest sums are past what f32 holds.
  for (const Ints& n : std::vector<Ints>{{1, 1, 3}, {7, 33, 83}, {261, 6, 70}, {5, 3001, 16}}) {
    for (const DType dtype : {DType::i8, DType::u8}) {
      SCOPED_TRACE(to_string(n));
      const Formula formula = [&](const Values& x) {
        const auto levels = [&](const Shape& shape, int64_t count) {
          return cast(random_indices(x[0], shape, count), DType::f32);
        };
        const double least = dtype == DType::i8 ? -128 : 0;
        const Values operands = {levels({n[0], n[1]}, 300) - 44,
                                 cast(levels({n[1], n[2]}, 256) + least, dtype),
                                 levels({n[2]}, 256) + least};
        return emit_all(IntegerMatMul{}, operands);
      };
      expect_match({f32({1})}, formula, 0);
    }
  }
}

TEST(Products, WinogradKeepsTheAccuracyOfADirectSum) {
  const struct {
    Ints before, after;
    Shape x;
    int64_t outs;
  } geometries[] = {{{1, 1}, {1, 1}, {4, 33, 8, 7}, 35},
                    {{0, 2}, {0, 1}, {1, 32, 17, 14}, 67},
                    {{1, 1}, {1, 1}, {16, 130, 4, 4}, 200}};
  for (const auto& [before, after, shape, outs] : geometries) {
    const Conv conv = {{{3, 3}, {1, 1}, {1, 1}, before, after}};
    const TensorType x = f32(shape), w = f32({outs, shape[1], 3, 3}), y = conv.infer(x, w);
    SCOPED_TRACE(to_string(shape));
    expect_match({x, w, y}, [&](const Values& in) {
      if (outs % 2 == 0)
        return Values{convolve(conv, in[0], in[1]),
                      conv_input_gradient(conv, in[2], in[1], in[0].shape()),
                      conv_weight_gradient(conv, in[0], in[2])};
      return Values{
          with_epilogue(Op(conv), in)[1],
          with_epilogue(Op(ConvInputGradient{conv, in[0].shape()}), {in[2], in[1], in[0]})[1],
          with_epilogue(Op(ConvWeightGradient{conv}), {in[0], in[2], in[1]})[1]};
    });
  }
}

TEST(Products, TheProjectionOfManyRowsAndFeatures) {
  for (const bool is_turned : {false, true}) {
    expect_match(parse_types("f32[215,270] f32[270,200] f32[200] f32[215]"), [&](const Values& x) {
      return emit_all(ProjectedEntropyGradient{true},
                      {x[0] / 8, is_turned ? turned(x[1]) : x[1], x[2],
                       random_indices(x[0], {215}, 200), x[3]});
    });
  }
}

// The reference rounds nothing, so the tolerance is that of bf16's 8 bits.
TEST(Products, AttentionAndTheProjectionMayRound) {
  expect_match(
      parse_types("f32[3,101,17] f32[3,300,17] f32[3,300,70] f32[3,101,70]"),
      [](const Values& x) {
        const Attention op = {.scale = 0.1, .has_spans = true, .rounds = true};
        const Value spans = causal_spans(x[0], 199);
        Values results = emit_all(AttentionGradient{op}, {x[0], x[1], x[2], spans, x[3]});
        results.push_back(emit(op, x[0], x[1], x[2], spans));
        return results;
      },
      1.0 / 128);
  for (const bool is_turned : {false, true}) {
    expect_match(
        parse_types("f32[215,71] f32[71,300] f32[300] f32[215]"),
        [&](const Values& x) {
          return emit_all(ProjectedEntropyGradient{true, true},
                          {x[0] / 8, is_turned ? turned(x[1]) : x[1], x[2],
                           random_indices(x[0], {215}, 300), x[3] / 2});
        },
        1.0 / 128);
  }
}

/// Only oneDNN wants a fixed weight in a blocked layout.
bool goes_to_onednn(const Conv& conv, const Shape& x, const Shape& w) {
  const auto formula = [&](const Values& in) { return Values{convolve(conv, in[0], in[1])}; };
  const Graph graph = graph_of({f32(x), f32(w)}, formula);
  const Kernel kernel = make_cpu_backend(1)->kernel_for(
      graph.outputs[0].value.node(), {row_major_strides(x), row_major_strides(w)}, true, INT64_MAX);
  EXPECT_FALSE(kernel.is_reference);
  return kernel.packing && kernel.packing->layout.starts_with("blocked");
}

TEST(Products, OneDnnGetsNoSampleThatAnIntCannotCount) {
  const Conv conv = {{{3, 3}, {3, 3}, {1, 1}, {0, 0}, {0, 0}}};
  EXPECT_TRUE(goes_to_onednn(conv, {16, 16, 32768, 512}, {16, 16, 3, 3}));
  EXPECT_FALSE(goes_to_onednn(conv, {1, 16, 262144, 512}, {16, 16, 3, 3}));
}

}  // namespace
}  // namespace taut
